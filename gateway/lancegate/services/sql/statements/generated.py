"""GENERATED ALWAYS AS, SET EXPRESSION and REFRESH COLUMN. Each queues a job, and the entrance waits for it."""

from typing import NoReturn

import pyarrow as pa

from lancegate.core.errors import Unsupported
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived.declaring import NewColumn
from lancegate.services.derived import computed_columns
from lancegate.services.derived.backfills import BACKFILL
from lancegate.services.sql import column_types
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor
from lancegate.services.sql.statements import upkeep


def read_column(context: Context, cursor: Cursor) -> tuple[pa.Field, NewColumn | None]:
    """A name and a type, and the declaration if it is generated. Then the type may be left out."""
    name = cursor.name("a column's name")
    field = None if cursor.sees("GENERATED") else column_types.read_field(cursor, name)
    if not cursor.accept("GENERATED"):
        return field, None
    cursor.expect("ALWAYS")
    new = NewColumn(name, read_expression(context, cursor), field)
    cursor.accept("STORED")
    return pa.field(name, pa.null()) if field is None else field, new


def read_expression(context: Context, cursor: Cursor) -> str:
    cursor.expect("AS", "(")
    text = context.lance_text(cursor.expression(), cursor.script)
    cursor.expect(")")
    return text


def add(context: Context, table: OpenTable, wanted: list[NewColumn], *, exist_ok: bool) -> int | Rows:
    new = [each for each in wanted if not (exist_ok and each.name in table.schema.names)]
    return context.queued(computed_columns.add(table, new)[1].id) if new else table.version


def set_expression(context: Context, table: OpenTable, name: str, expression: str) -> Rows:
    return context.queued(computed_columns.set_expression(table, name, expression).id)


def refresh_column(context: Context, cursor: Cursor) -> Rows:
    options = {"column": cursor.name("a column's name")}
    cursor.expect("ON")
    ref = context.read_table(cursor)
    if cursor.accept("WHERE"):
        options["where"] = context.lance_text(cursor.expression(), cursor.script)
    return upkeep.queue(context, cursor, BACKFILL, ref, options)


def create_function(context: Context, cursor: Cursor) -> NoReturn:
    raise Unsupported(computed_columns.NO_FUNCTIONS)
