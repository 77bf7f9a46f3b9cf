"""Listing dropped tables, bringing them back and deleting them for good."""

from dataclasses import replace
from uuid import UUID

import pyarrow as pa
from sqlglot.tokens import TokenType

from lancegate.core.errors import InvalidInput
from lancegate.core.names import join_name
from lancegate.door.catalogs import undrop
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor
from lancegate.services.sql.statements import showing

_TEXT, _TIME = pa.string(), pa.timestamp("us", "UTC")
_DROPPED = pa.schema(
    {
        **dict.fromkeys(("catalog", "schema", "table", "id", "dropped_by"), _TEXT),
        **dict.fromkeys(("dropped_at", "expires_at"), _TIME),
        "size": pa.int64(),
    }
)


def show(context: Context, cursor: Cursor) -> Rows:
    found = undrop.list_dropped(context.caller, showing.read_place(context, cursor))
    rows = (
        (ref.catalog, join_name(ref.path), ref.name, str(e.pk), e.dropped_by, e.dropped_at, e.expires_at, e.size)
        for e in found
        for ref in [e.ref]
    )
    return showing.like(context, cursor, _DROPPED, rows, "table")


def _read_which(context: Context, cursor: Cursor) -> undrop.Which:
    if cursor.next is None or cursor.next.token_type not in (TokenType.STRING, TokenType.PLACEHOLDER):
        return context.read_table(cursor)
    try:
        return UUID(str(context.read_constant(cursor)))
    except ValueError:
        raise InvalidInput("Give a table's name, or in single quotes its id from SHOW DROPPED TABLES.") from None


def undrop_table(context: Context, cursor: Cursor) -> Rows:
    which = _read_which(context, cursor)
    parts = cursor.dotted_name("a table's name") if cursor.accept("AS") else None
    context.begin_unstaged_commit(cursor)
    target = context.table_ref(parts) if parts else None
    if parts and len(parts) == 1:  # as in a rename, it stays in its namespace
        old = undrop.describe(context.caller, which).ref if isinstance(which, UUID) else which
        target = replace(old, name=parts[0])
    return context.status(undrop.undrop_table(context.caller, which, target))


def undrop_schema(context: Context, cursor: Cursor) -> Rows:
    ref = context.read_namespace(cursor)
    context.begin_unstaged_commit(cursor)
    undrop.undrop_namespace(context.caller, ref)
    return context.status(ref)


def purge_table(context: Context, cursor: Cursor) -> Rows:
    which = _read_which(context, cursor)
    context.begin_unstaged_commit(cursor)
    return context.status(undrop.purge_table(context.caller, which))
