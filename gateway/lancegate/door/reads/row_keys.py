"""Identifies a row as the blob gateway does: by a key column and its value as text."""

from collections.abc import Hashable
from typing import NamedTuple

import pyarrow as pa

from lancegate.core.arrow.columns import plain_type, primary_key, type_name
from lancegate.core.errors import InvalidInput
from lancegate.door.access.tables import OpenTable
from lancegate.engine.reads import keys, scans


class RowKey(NamedTuple):
    where: str
    cell: pa.Array | None  # what a new row would hold; None for a row id, which only Lance gives out


def key_field(table: OpenTable, column: str) -> pa.Field:
    field = scans.ROW_ID_FIELD if column == scans.ROW_ID else table.clear_field(column)
    if not keys.can_be_key(field):
        raise InvalidInput(f"key_column {column!r} holds {type_name(field)}, which cannot be a key.")
    return field


def naming_field(schema: pa.Schema) -> pa.Field | None:
    """The column that people know a row by: its primary key, or else ``id``."""
    name, *others = primary_key(schema) or ["id"]
    return schema.field(name) if not others and name in schema.names and keys.can_be_key(schema.field(name)) else None


def key_text(field: pa.Field, value: Hashable) -> str:
    """The canonical text of a key value that ``keys.parse_key`` or ``keys.key_values`` returned."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, str) or pa.types.is_integer(field.type):
        return str(value)
    return str(pa.scalar(value, plain_type(field.type)).cast(pa.string()).as_py())


def row_key(table: OpenTable, column: str, text: str) -> RowKey:
    field = key_field(table, column)
    value = keys.parse_key(field, text)
    cell = None if column == scans.ROW_ID else pa.array([value], plain_type(field.type))
    return RowKey(keys.key_filter(field, [value]), cell)
