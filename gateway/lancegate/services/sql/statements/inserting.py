"""INSERT, and the columns that a statement names."""

import pyarrow as pa

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.conforming import check_distinct
from lancegate.door.access.tables import OpenTable
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.queries import Select
from lancegate.services.sql.script import Cursor
from lancegate.services.sql.statements import copying
from lancegate.services.sql.statements.copying import Copy
from lancegate.services.sql.statements.staging import open_to_write


def column_named(table: OpenTable, name: str) -> pa.Field:
    """The column of this name, or else of this name in another letter case."""
    alike = [each for each in table.schema.names if each.lower() == name.lower()]
    return table.field(alike[0] if len(alike) == 1 else name)


def columns_named(table: OpenTable, names: list[str]) -> list[pa.Field]:
    """The columns of an INSERT's list. With no list, those that are not computed."""
    fields = [column_named(table, name) for name in names] or list(computed.given_schema(table.schema))
    check_distinct(pa.schema(fields))
    return fields


def insert(context: Context, cursor: Cursor) -> Rows:
    return copying.run(context, read_insert(context, cursor))


def read_insert(context: Context, cursor: Cursor) -> Copy:
    cursor.expect("INTO")
    ref = context.read_table(cursor)
    starts_query = any(cursor.sees("(", word) for word in ("SELECT", "WITH", "VALUES", "("))
    names = cursor.bracketed(lambda: cursor.name("a column's name")) if cursor.sees("(") and not starts_query else []
    query = Select(context, cursor.script, cursor.rest("VALUES or a query"))
    table = open_to_write(context, ref, [Action.INSERT])
    query.storing = fields = columns_named(table, names)
    return Copy(table, query, fields)
