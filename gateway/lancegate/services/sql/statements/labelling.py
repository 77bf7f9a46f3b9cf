"""Column tags and inherited masks. They are not versioned, so a staging branch only says where to find the columns."""

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.errors import BranchNotFound
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.people import tagging
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor, is_name

_VERBS = ("SET TAG", "UNSET TAG", "DROP TAG", "DROP INHERITED MASKS")


def alter_columns(context: Context, cursor: Cursor, ref: TableRef) -> Rows | None:
    """Run an ALTER TABLE that changes column tags or inherited masks. For any other, return None and read nothing."""
    ahead = cursor.ahead()
    if not ahead.accept("ALTER"):
        return None
    ahead.accept_any("COLUMN", "COLUMNS")
    if ahead.next is None or not is_name(ahead.next):
        return None
    columns = ahead.separated(lambda: ".".join(ahead.dotted_name("a column's name")))
    if (verb := ahead.accept_any(*_VERBS)) is None:
        return None
    tag = context.read_label(ahead, "a tag's name") if verb.endswith("TAG") else None
    ahead.end()

    def change(at: At) -> None:
        if tag is None:
            return tagging.drop_inherited_masks(context.caller, ref, columns, at)
        (tagging.set_tag if verb == "SET TAG" else tagging.unset_tag)(context.caller, ref, columns, tag, at)

    staged = At(branch=context.staging_branch)
    context.begin_commit()
    try:
        change(staged)
    except BranchNotFound:  # the session has not written to this table yet
        change(LATEST)
    return context.status(ref)


def show_tags(context: Context, cursor: Cursor) -> Rows:
    cursor.accept_any("FROM", "IN", "ON", "OF", "FOR")
    ref = context.read_table(cursor)
    cursor.end()
    table = open_table(context.caller, ref, Action.SELECT, detail="column tags")
    schema = pa.schema({"column_name": pa.string(), "tag": pa.string(), "is_present": pa.bool_()})
    return Rows.of(schema, tagging.list_tags(table))
