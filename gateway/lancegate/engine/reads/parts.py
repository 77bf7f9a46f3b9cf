"""Reads a large table a few fragments at a time if no index can help, so that a request can stop between the parts.

Lance cannot be interrupted. A count, a vector search, or a scan whose filter passes few rows would otherwise go through
the whole table after its client has left.
"""

import heapq
import re
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import pyarrow as pa
from lance.fragment import LanceFragment

from lancegate.core.arrow.dictionaries import has_dictionaries
from lancegate.core.processes import machine, visits
from lancegate.core.searches import DISTANCE
from lancegate.engine.format import file_versions, internals
from lancegate.engine.snapshots import Snapshot, once_per_snapshot

ROWS_A_PART = 2**19 * machine.cores()
_MOST_HITS = 1000  # each part reads the columns of as many rows as are asked for
_ROW_ID = "_rowid"


def reader(snapshot: Snapshot, options: Mapping[str, Any]) -> pa.RecordBatchReader:
    """What Lance's scanner gives for these options."""
    scanner = snapshot.dataset.scanner(**options)
    if any(options.get(name) is not None for name in ("fragments", "full_text_query", "offset", "order_by")):
        return scanner.to_reader()
    nearest = options.get("nearest") or {}
    searched = nearest.get("column", "") if nearest.get("use_index", True) else ""
    if _is_worth_splitting(snapshot, f"{searched} {options['filter'] or ''}"):
        if nearest and _can_merge_hits(scanner.projected_schema, options):
            return pa.RecordBatchReader.from_batches(scanner.projected_schema, _search(snapshot, options))
        if not nearest and options["filter"] is not None and options["row_addr_allowlist"] is None:
            return pa.RecordBatchReader.from_batches(scanner.projected_schema, _scan(snapshot, options))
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


def _can_merge_hits(result: pa.Schema, options: Mapping[str, Any]) -> bool:
    """An expression might fail on a part's hit that is none of the table's, and a dictionary might outgrow its keys."""
    columns = options["columns"]
    if isinstance(columns, Mapping) or DISTANCE not in columns or _ROW_ID in columns or options.get("limit"):
        return False
    is_few = options["nearest"]["k"] <= _MOST_HITS
    return is_few and bool(options.get("prefilter")) and not has_dictionaries(result)


def _search(snapshot: Snapshot, options: Mapping[str, Any]) -> Iterator[pa.RecordBatch]:
    """The nearest of the parts' nearest rows, in Lance's order. It slices, as Arrow's take lacks some types."""
    hits = (
        (place, batch.slice(row, 1))
        for part in _while_wanted(snapshot)
        for batch in snapshot.dataset.scanner(**{**options, "fragments": part, "with_row_id": True}).to_reader()
        for row, place in enumerate(zip(batch[DISTANCE].to_pylist(), batch[_ROW_ID].to_pylist(), strict=True))
    )
    if best := [hit for _, hit in heapq.nsmallest(options["nearest"]["k"], hits, key=itemgetter(0))]:
        yield pa.concat_batches(best).drop_columns([] if options.get("with_row_id") else [_ROW_ID])


def _is_worth_splitting(snapshot: Snapshot, text: str) -> bool:
    """``text`` names the columns that are looked at. An index would be asked again for each part, so none may serve."""
    return visits.can_stop() and len(_parts(snapshot)) > 1 and not _indexed(snapshot).search(text)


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
def _indexed(snapshot: Snapshot) -> re.Pattern[str]:
    """Matches the name of an indexed field, or of a system column, by which Lance finds a row at once."""
    paths = (path for index in internals.own_indexes(snapshot.dataset) for path in index.field_names)
    names = [r"_row\w+", *(re.escape(path.rpartition(".")[2].strip("`")) for path in paths)]
    return re.compile(rf"(?<!\w)({'|'.join(names)})(?!\w)")
