"""Reads a large table a few fragments at a time if no index can help, so that a request can stop between the parts.

Lance cannot be interrupted. A count, a vector search, or a scan whose filter passes few rows would otherwise go through
the whole table after its client has left.
"""

import heapq
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import pyarrow as pa
from lance.fragment import LanceFragment

from lancegate.core.processes import machine, visits
from lancegate.core.searches import DISTANCE
from lancegate.engine.format import file_versions
from lancegate.engine.snapshots import Snapshot, once_per_snapshot

ROWS_A_PART = 2**19 * machine.cores()
_MOST_HITS = 1000  # each part reads the columns of as many rows as are asked for
_ROW_ID = "_rowid"


def reader(snapshot: Snapshot, options: Mapping[str, Any]) -> pa.RecordBatchReader:
    """What Lance's scanner gives for these options."""
    scanner = snapshot.dataset.scanner(**options)
    if any(options.get(name) is not None for name in ("fragments", "full_text_query", "offset", "order_by")):
        return scanner.to_reader()
    if nearest := options.get("nearest"):
        searched, read = nearest["column"] if nearest.get("use_index", True) else "", _search
        is_plain = DISTANCE in options["columns"] and _ROW_ID not in options["columns"] and not options.get("limit")
        is_fit = is_plain and bool(options.get("prefilter")) and nearest["k"] <= _MOST_HITS
    else:
        searched, read = "", _scan
        is_fit = options["filter"] is not None and options["row_addr_allowlist"] is None
    if is_fit and _is_worth_splitting(snapshot, f"{searched} {options['filter'] or ''}"):
        return pa.RecordBatchReader.from_batches(scanner.projected_schema, read(snapshot, options))
    return scanner.to_reader()


def count(snapshot: Snapshot, filter: str | None) -> int:
    if filter is None or not _is_worth_splitting(snapshot, filter):
        return snapshot.dataset.count_rows(filter)
    options: dict[str, Any] = {"columns": [], "with_row_id": True, "filter": filter}
    return sum(snapshot.dataset.scanner(fragments=part, **options).count_rows() for part in _while_wanted(snapshot))


def _scan(snapshot: Snapshot, options: Mapping[str, Any]) -> Iterator[pa.RecordBatch]:
    limit = options.get("limit")
    for part in _while_wanted(snapshot):
        for batch in snapshot.dataset.scanner(**{**options, "fragments": part, "limit": limit}).to_reader():
            limit = None if limit is None else limit - len(batch)
            yield batch
        if limit == 0:
            return


def _search(snapshot: Snapshot, options: Mapping[str, Any]) -> Iterator[pa.RecordBatch]:
    """The nearest of the parts' nearest rows, in Lance's order. Each is a batch, as Arrow's take lacks some types."""
    hits = (
        (place, batch.slice(row, 1))
        for part in _while_wanted(snapshot)
        for batch in snapshot.dataset.scanner(**{**options, "fragments": part, "with_row_id": True}).to_reader()
        for row, place in enumerate(zip(batch[DISTANCE].to_pylist(), batch[_ROW_ID].to_pylist(), strict=True))
    )
    for _, hit in heapq.nsmallest(options["nearest"]["k"], hits, key=itemgetter(0)):
        yield hit if options.get("with_row_id") else hit.drop_columns(_ROW_ID)


def _is_worth_splitting(snapshot: Snapshot, text: str) -> bool:
    """``text`` names the columns that are looked at. An index would be asked again for each part, so none may serve."""
    return visits.can_stop() and len(_parts(snapshot)) > 1 and not any(name in text for name in _indexed(snapshot))


def _while_wanted(snapshot: Snapshot) -> Iterator[list[LanceFragment]]:
    for part in _parts(snapshot):
        visits.check_wanted()
        yield part


@once_per_snapshot
def _parts(snapshot: Snapshot) -> list[list[LanceFragment]]:
    if snapshot.dataset.count_rows() <= ROWS_A_PART or file_versions.is_legacy(snapshot.dataset):
        return []
    parts: list[list[LanceFragment]] = []
    rows = ROWS_A_PART
    for fragment in snapshot.dataset.get_fragments():
        if rows >= ROWS_A_PART:
            parts.append([])
            rows = 0
        parts[-1].append(fragment)
        rows += fragment.physical_rows
    return parts


@once_per_snapshot
def _indexed(snapshot: Snapshot) -> list[str]:
    """The names of the indexed fields, and how the columns begin by which Lance finds a row at once."""
    paths = (path for index in snapshot.dataset.describe_indices() for path in index.field_names)
    return ["_row", *(path.rpartition(".")[2].strip("`") for path in paths)]
