"""Scans and counts, under the caller's row filter and masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.columns import contains_blob
from lancegate.core.errors import InvalidInput
from lancegate.door.access import predicates
from lancegate.door.access.tables import OpenTable
from lancegate.door.lsm import draining
from lancegate.engine.lsm import overlay
from lancegate.engine.reads import scans

ROW_ID = scans.ROW_ID


class Order(NamedTuple):
    column: str
    ascending: bool = True
    nulls_first: bool = False


@dataclass(frozen=True)
class Summary:
    """A filtered caller gets no totals, as those count hidden rows too."""

    version: int
    written_at: datetime
    rows: int | None
    size: int | None


def has_write_spec(table: OpenTable) -> bool:
    """Whether this handle may show fresh rows, which one that is pinned to its version would not."""
    return table._snapshot.memwal is not None


def base_only(table: OpenTable) -> OpenTable:
    return replace(table, _snapshot=table._snapshot.base)


def drained(table: OpenTable) -> OpenTable:
    """A handle whose rows are all in the base table, for what cannot be answered with fresh rows laid over it."""
    return draining.caught_up(table) if table._snapshot.fresh_rows() else table


def drained_for(table: OpenTable, *texts: str | None) -> OpenTable:
    """As ``drained``, if one of these filters or columns asks for something that only base rows have."""
    return drained(table) if has_write_spec(table) and overlay.names_place_in_base(texts) else table


def scan(
    table: OpenTable,
    *,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    order: Sequence[Order] = (),
    offset: int = 0,
    limit: int | None = None,
    with_row_id: bool = False,
) -> pa.RecordBatchReader:
    """Stream rows. A blob column gives descriptors, never bytes."""
    table._expect(Action.SELECT)
    table = drained_for(table, where)
    names = list(dict.fromkeys(table.field(name).name for name in columns)) if columns is not None else None
    for entry in order:
        _check_sortable(table, entry.column)
    rows = predicates.matching_rows(table, where, at_most=None if order or limit is None else offset + limit)
    reader = scans.read(
        table._snapshot,
        rows,
        table.schema.names if names is None else names,
        order=order,
        offset=offset or None,
        limit=limit,
        with_row_id=with_row_id,
    )
    return governed_stream(table, reader)


def governed_stream(table: OpenTable, reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Apply the masks to rows that have passed the row filter and bear the table's own column names."""

    def batches() -> Iterator[pa.RecordBatch]:
        with predicates.hiding_row_values(table):
            yield from map(table._governed, reader)

    return pa.RecordBatchReader.from_batches(table._governed_schema(reader.schema), batches())


def _check_sortable(table: OpenTable, name: str) -> None:
    field = table.clear_field(name if name in table.schema.names else name.partition(".")[0])
    if contains_blob(field):
        raise InvalidInput(f"Rows cannot be sorted by the blob column {field.name!r}.")


def count(table: OpenTable, where: str | None = None) -> int:
    table._expect(Action.SELECT)
    table = drained_for(table, where)
    rows = predicates.matching_rows(table, where)
    if rows.row_ids is not None:
        return len(rows.row_ids)
    with predicates.hiding_row_values(table):
        return scans.count(table._snapshot, rows.filter)


def summary(table: OpenTable) -> Summary:
    """What the manifest tells, without reading a data file."""
    table._expect(Action.SELECT)
    totals = scans.totals(table._snapshot)
    if table.is_filtered:
        return Summary(table.version, totals.written_at, None, None)
    return Summary(table.version, totals.written_at, totals.rows, totals.size)
