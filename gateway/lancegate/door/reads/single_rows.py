"""Finds again, in the latest version, a row that somebody saw in an earlier one."""

from typing import Any, NamedTuple

import pyarrow as pa

from lancegate.core.arrow.cells import json_rows, json_values
from lancegate.core.arrow.columns import contains_blob, is_binary, primary_key
from lancegate.core.errors import Conflict, NotFound
from lancegate.core.expressions.quoting import all_of
from lancegate.core.guards import Expected, State
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import scanning
from lancegate.engine.reads import keys


class Row(NamedTuple):
    table: OpenTable
    where: str  # a filter that only this row passes, in that version
    cells: pa.Table  # with its row id, and without plain binary columns

    @property
    def values(self) -> dict[str, Any]:
        """As JSON. A blob's descriptor is left out, as upkeep changes it."""
        names = [each.name for each in self.table.schema if not (contains_blob(each) or is_binary(each.type))]
        return {name: json_values(self.cells[name])[0] for name in names}

    @property
    def state(self) -> State:
        return State("row", list(self.values.items()))


def read(table: OpenTable, row_id: int) -> Row:
    if row_id >= 2**64 or (row := _only(table, f"{scanning.ROW_ID} = {row_id}")) is None:
        raise NotFound("There is no such row in this version.")
    return row


def _only(table: OpenTable, where: str) -> Row | None:
    names = [field.name for field in table.schema if not is_binary(field.type)]
    cells = scanning.scan(table, columns=names, where=where, limit=2, with_row_id=True).read_all()
    return Row(table, where, cells) if len(cells) == 1 else None


def find_again(seen: Row, latest: OpenTable) -> Row:
    """Find the row by primary key or, failing that, by row id and equal values, since row ids can be reused."""
    key, names = [seen.table.field(name) for name in primary_key(seen.table.schema)], seen.cells.column_names
    usable = set(names) & set(latest.clear_schema.names)
    if key and all(each.name in usable and keys.can_be_key(each) for each in key):
        by_key = all_of(*(keys.key_filter(each, keys.key_values(seen.cells[each.name])) for each in key))
        if row := _only(latest, str(by_key)):
            return row
    if row := _only(latest, f"{scanning.ROW_ID} = {seen.cells[scanning.ROW_ID][0]}"):
        shared = [name for name in names if name in row.cells.column_names]
        if json_rows(row.cells.select(shared)) == json_rows(seen.cells.select(shared)):
            return row
    raise Conflict("The row has changed or moved since it was shown. Open it again from the latest version.")


def filter_if_unchanged(shown: Row, latest: OpenTable) -> str:
    """Return a filter for the row, as a write's ``Where``. Raises if the row has changed since it was shown."""
    row = find_again(shown, latest)
    Expected([shown.state.tag]).check(row.state)
    return row.where
