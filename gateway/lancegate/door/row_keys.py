"""A row named as the blob gateway names it, by a column and a value in text."""

from typing import NamedTuple

import pyarrow as pa

from lancegate.core.columns import plain_type, type_name
from lancegate.core.errors import InvalidInput
from lancegate.door.tables import OpenTable
from lancegate.engine import keys, scans


class RowKey(NamedTuple):
    where: str
    cell: pa.Array | None  # what a new row would hold; None for a row id, which only Lance gives out


def key_field(table: OpenTable, column: str) -> pa.Field:
    field = pa.field(column, pa.uint64()) if column == scans.ROW_ID else table.clear_field(column)
    if not keys.can_be_key(field):
        raise InvalidInput(f"key_column {column!r} holds {type_name(field)}, which cannot be a key.")
    return field


def row_key(table: OpenTable, column: str, text: str) -> RowKey:
    field = key_field(table, column)
    value = keys.parse_key(field, text)
    cell = None if column == scans.ROW_ID else pa.array([value], plain_type(field.type))
    return RowKey(keys.key_filter(field, [value]), cell)
