"""Puts vector searches into the terms of Lance's scanner, and explains its plans."""

import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import lance
import pyarrow as pa
from lance.dataset import ColumnOrdering

from lancegate.core.searches import Nearest
from lancegate.engine.failures import EvaluationFailed, translated
from lancegate.engine.reads import scans
from lancegate.engine.snapshots import Snapshot

# Left alone, Lance reads gigabytes ahead of a slow client.
STREAMING: dict[str, Any] = {
    "io_buffer_size": 32 * 2**20,
    "batch_size_bytes": 16 * 2**20,  # under a filter, batches come out far smaller than this
    "batch_readahead": 2,
    "fragment_readahead": 2,
}
ALL_THEN_FILTER: dict[str, Any] = {"use_scalar_index": False, "late_materialization": False}
# Lance sets memory aside for as many results as are asked for. Beyond this many, we ask for no more than there are.
_MANY = 10_000
_LOCATION = re.compile(r"\buri=.*?(?=, \w+=|$)", re.MULTILINE)


def at_most_all_rows(snapshot: Snapshot, wanted: int | None) -> int:
    if wanted is not None and wanted <= _MANY:
        return max(wanted, 1)
    rows = max(scans.count(snapshot, None), _MANY)
    return rows if wanted is None else min(wanted, rows)


def nearest_option(snapshot: Snapshot, nearest: Nearest, vector: Sequence[Any], wanted: int | None) -> dict[str, Any]:
    k = at_most_all_rows(snapshot, wanted)
    refine_factor = nearest.refine_factor and -(-at_most_all_rows(snapshot, k * nearest.refine_factor) // k)
    bounds = (nearest.lower_bound, nearest.upper_bound)
    has_own_probes = nearest.minimum_nprobes is not None or nearest.maximum_nprobes is not None
    is_fixed = nearest.search_effort is None  # an effort takes the place of nprobes
    return {
        "column": nearest.column,
        "q": list(vector),
        "k": k,
        "metric": nearest.metric,
        "nprobes": None if has_own_probes else nearest.nprobes,
        "minimum_nprobes": nearest.minimum_nprobes or (nearest.nprobes if has_own_probes and is_fixed else None),
        "maximum_nprobes": nearest.maximum_nprobes or None,
        "ef": nearest.ef and min(nearest.ef, at_most_all_rows(snapshot, nearest.ef) + k),
        "refine_factor": refine_factor,
        "distance_range": None if bounds == (None, None) else bounds,
        "use_index": nearest.use_index,
        "approx_mode": nearest.approx_mode,
        "search_effort": nearest.search_effort,
    }


def plan(
    snapshot: Snapshot,
    rows: scans.Rows,
    columns: Sequence[str] | Mapping[str, str],
    *,
    analyze: bool,
    verbose: bool,
    order: Sequence[tuple[str, bool, bool]] = (),
    **options: Any,
) -> str:
    """The plan of ``scans.read`` on the table's own files. With ``analyze``, the query is run."""
    with translated(EvaluationFailed):
        scanner = snapshot.dataset.scanner(
            columns=dict(columns) if isinstance(columns, Mapping) else list(columns),
            order_by=[ColumnOrdering(*entry) for entry in order] or None,
            **rows.scanner_options(),
            **options,
        )
        return scanner.analyze_plan() if analyze else scanner.explain_plan(verbose)


def filter_in_memory(rows: pa.Table, filter: str) -> pa.Table:
    with translated():
        return lance.write_dataset(rows, f"memory://{uuid.uuid4().hex}").to_table(filter=filter)


def without_locations(plan: str) -> str:
    return _LOCATION.sub("uri=…", plan)
