"""Puts rows in one order whatever page is asked for: ties go by row id, and every NaN is the largest number."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import is_text, plain_type
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.processes import visits

Ordering = tuple[str, bool, bool]  # a column, whether it ascends, and whether nulls come first

_GATHERED = 2**14  # rows to gather before dropping those that cannot be on the page


def expression(path: str) -> str:
    return path if "`" in path else ".".join(map(quote_column, path.split(".")))


def sort_keys(values: pa.ChunkedArray, *, ascending: bool, nulls_first: bool) -> list[tuple[pa.ChunkedArray, bool]]:
    """Columns that PyArrow can sort by, each with whether it ascends."""
    values = values.cast(plain_type(values.type))
    keys = [(values.is_null(), not nulls_first)] if values.null_count else []
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        is_nan = pc.is_nan(values)
        keys.append((is_nan.fill_null(False), ascending))
        values = pc.if_else(is_nan, 0.0, values)
    return [*keys, (values, ascending)]


def positions(keys: Sequence[tuple[pa.ChunkedArray, bool]], most: int | None = None) -> pa.Array:
    """The indices that sort by these keys, or only the first ``most`` of them. Without ``most``, the sort is stable."""
    table = pa.table({str(number): values for number, (values, _) in enumerate(keys)})
    order = [(str(number), "ascending" if ascends else "descending") for number, (_, ascends) in enumerate(keys)]
    return pc.sort_indices(table, order) if most is None else pc.select_k_unstable(table, most, order)


def _not_after(batch: pa.RecordBatch, last: pa.Scalar, *, ascending: bool) -> pa.RecordBatch:
    """Drops the rows whose first sort key alone puts them after ``last``, and so past the page."""
    kind = last.type
    if not (pa.types.is_primitive(kind) or is_text(kind)) or kind in (pa.null(), pa.float16()):
        return batch
    is_after = (pc.greater if ascending else pc.less)(batch.column(0), last)
    return batch.filter(pc.invert(is_after.fill_null(False)))


def first_row_ids(batches: Iterable[pa.RecordBatch], order: Sequence[Ordering], most: int | None) -> pa.Array:
    """The first ``most`` row ids in sorted order. Each batch holds a column for each ordering, then the row id."""

    if most == 0:
        return pa.array([], pa.uint64())

    def first(rows: pa.Table) -> pa.Table:
        keys = [
            key
            for values, (_, ascending, nulls_first) in zip(rows.columns, order, strict=False)
            for key in sort_keys(values, ascending=ascending, nulls_first=nulls_first)
        ]
        # A heap only pays for a small part of the rows.
        is_few = most is not None and most * 8 < len(rows)
        return rows.take(positions([*keys, (rows.columns[-1], True)], most if is_few else None)[:most])

    kept: list[pa.RecordBatch] = []
    count, last = 0, None
    for batch in batches:
        visits.check_wanted()
        kept.append(batch if last is None else _not_after(batch, last, ascending=order[0][1]))
        if most is not None and (count := count + len(kept[-1])) > max(2 * most, _GATHERED):
            best = first(pa.Table.from_batches(kept).combine_chunks())
            kept, count, last = best.to_batches(), most, best.column(0)[-1]
    if not kept:
        return pa.array([], pa.uint64())
    return first(pa.Table.from_batches(kept)).columns[-1].combine_chunks()[:most]
