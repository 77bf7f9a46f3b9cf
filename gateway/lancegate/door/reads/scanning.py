"""Scans and counts, under the caller's row filter and masks."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import contains_blob
from lancegate.core.errors import InvalidInput
from lancegate.door.access import governed
from lancegate.door.access.tables import OpenTable
from lancegate.door.lsm import draining
from lancegate.engine.lsm import overlay
from lancegate.engine.reads import scans

ROW_ID = scans.ROW_ID


class Order(NamedTuple):
    column: str
    ascending: bool = True
    nulls_first: bool = False


def drained(table: OpenTable) -> OpenTable:
    """A handle whose rows are all in the base table, for what cannot be answered with fresh rows laid over it."""
    return draining.caught_up(table) if table.has_fresh_rows() else table


def drained_for(table: OpenTable, *texts: str | None) -> OpenTable:
    """As ``drained``, if one of these filters or columns asks for something that only base rows have."""
    return drained(table) if table.has_write_spec and overlay.names_place_in_base(texts) else table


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
    table.expect(Action.SELECT)
    table = drained_for(table, where)
    names = (
        list(dict.fromkeys(table.field(name).name for name in columns)) if columns is not None else table.schema.names
    )
    for entry in order:
        _check_sortable(table, entry.column)
    rows = governed.VisibleRows(table, where, at_most=None if order or limit is None else offset + limit)
    return rows.scan(names, order, offset=offset, limit=limit, with_row_id=with_row_id).stream()


def _check_sortable(table: OpenTable, name: str) -> None:
    field = table.clear_field(name if name in table.schema.names else name.partition(".")[0])
    if contains_blob(field):
        raise InvalidInput(f"Rows cannot be sorted by the blob column {field.name!r}.")


def count(table: OpenTable, where: str | None = None) -> int:
    table.expect(Action.SELECT)
    return governed.count(drained_for(table, where), where)
