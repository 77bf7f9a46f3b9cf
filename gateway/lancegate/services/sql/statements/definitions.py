"""SHOW CREATE: the statements that would make a table or a view again."""

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import primary_key
from lancegate.core.arrow.comments import comment_of, with_comments
from lancegate.core.arrow.type_names import sql_type_name
from lancegate.core.computed import declaration_of
from lancegate.core.expressions.quoting import quote_name, quote_string
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.derived import views
from lancegate.records.views import registry
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor

_SHOWN = pa.schema([("table", pa.string()), ("statement", pa.string())])


def show_create(context: Context, cursor: Cursor) -> Rows:
    ref = context.read_table(cursor)
    cursor.end()
    name = ".".join(map(quote_name, ref.parts))
    if view := registry.plain(ref):
        views.require_to_read(context.caller, view, ref)
        schema = with_comments(pa.schema((each, pa.null()) for each in view.columns), view.comments)
        statements = [f"CREATE VIEW {name} AS {registry.definition(view)}", *_comments(schema, name)]
    else:
        table = open_table(context.caller, ref, Action.SELECT, detail="describe")
        statements = [_create(table, name), *_comments(table.schema, name)]
    return Rows.of(_SHOWN, [(str(ref), ";\n".join(statements))])


def _create(table: OpenTable, name: str) -> str:
    if view := registry.by_id(table.id):
        added = (f"ALTER TABLE {name} ADD COLUMN {_column(field)}" for field in table.schema if declaration_of(field))
        return ";\n".join([f"CREATE MATERIALIZED VIEW {name} AS {registry.definition(view)}", *added])
    lines = [_column(field) for field in table.schema]
    if key := primary_key(table.schema):
        lines.append(f"PRIMARY KEY ({', '.join(map(quote_name, key))})")
    options = " WITH (stable_row_ids = true)" * metadata.has_stable_row_ids(table)
    return f"CREATE TABLE {name} (\n  " + ",\n  ".join(lines) + f"\n){options}"


def _column(field: pa.Field) -> str:
    text = f"{quote_name(field.name)} {sql_type_name(field)}{' NOT NULL' * (not field.nullable)}"
    return f"{text} GENERATED ALWAYS AS ({found.expression})" if (found := declaration_of(field)) else text


def _comments(schema: pa.Schema, name: str) -> list[str]:
    subjects = {f"TABLE {name}": schema} | {f"COLUMN {name}.{quote_name(field.name)}": field for field in schema}
    found = ((subject, comment_of(described)) for subject, described in subjects.items())
    return [f"COMMENT ON {subject} IS {quote_string(text)}" for subject, text in found if text is not None]
