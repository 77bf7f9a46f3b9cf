"""INSERT, and how a query's values become a table's."""

import pyarrow as pa

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.errors import SchemaMismatch
from lancegate.door.access.tables import OpenTable
from lancegate.door.sql import table_sources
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


def check_distinct(fields: list[pa.Field]) -> None:
    names = [field.name for field in fields]
    if twice := [name for name in names if names.count(name) > 1]:
        raise SchemaMismatch(f"The column {twice[0]!r} is given twice.")


def insert(context: Context, cursor: Cursor) -> Rows:
    return copying.run(context, read_insert(context, cursor))


def read_insert(context: Context, cursor: Cursor) -> Copy:
    cursor.expect("INTO")
    ref = context.read_table(cursor)
    starts_query = any(cursor.sees("(", word) for word in ("SELECT", "WITH", "VALUES", "("))
    names = cursor.bracketed(lambda: cursor.name("a column's name")) if cursor.sees("(") and not starts_query else []
    tokens = cursor.rest("VALUES or a query")
    query = Select(context, cursor.script, tokens)
    table = open_to_write(context, ref, [Action.INSERT])
    fields = [column_named(table, name) for name in names] or list(computed.given_schema(table.schema))
    check_distinct(fields)
    query.storing = fields

    def conform(given: Rows) -> Rows:
        check_count(len(given.schema), fields)
        schema = pa.schema(map(table_sources.value_field, fields))
        return Rows(
            schema,
            (
                pa.record_batch(list(map(table_sources.cast, each.columns, fields)), schema=schema)
                for each in given.batches
            ),
        )

    return Copy(table, query, conform)


def check_count(count: int, fields: list[pa.Field]) -> None:
    if count != len(fields):
        names = ", ".join(field.name for field in fields)
        raise SchemaMismatch(f"Each row has {count} values, for the {len(fields)} columns {names}.")
