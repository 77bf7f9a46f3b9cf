"""Tables and columns from the types that the API and the console take as text."""

from collections.abc import Sequence

import pyarrow as pa

from lancegate.core.arrow.type_names import parse_field, with_primary_key
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import lifecycle
from lancegate.door.writes import columns


def create_empty_table(
    caller: Caller, ref: TableRef, fields: list[pa.Field], key: Sequence[str], *, stable_row_ids: bool | None
) -> None:
    no_rows = pa.RecordBatchReader.from_batches(with_primary_key(fields, key), [])
    lifecycle.create_table(caller, ref, no_rows, stable_row_ids=stable_row_ids)


def add_column(table: OpenTable, name: str, type: str | None = None, expression: str | None = None) -> int:
    """A column of nulls of that type, or one filled by the expression. Gives the new version."""
    if type and not expression:
        return columns.add_empty(table, pa.schema([parse_field(name, type)]))
    if expression and not type:
        return columns.add_from_expressions(table, {name: expression})
    raise InvalidInput("Give either a type or an expression.", field="type")
