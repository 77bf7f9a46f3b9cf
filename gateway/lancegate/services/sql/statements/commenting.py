"""COMMENT ON a table, a view or a column."""

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path
from lancegate.core.errors import InvalidInput
from lancegate.door.derived import views
from lancegate.door.writes import columns
from lancegate.records.views import registry
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor
from lancegate.services.sql.statements import staging
from lancegate.services.sql.statements.inserting import column_named


def comment(context: Context, cursor: Cursor) -> Rows:
    name, column = cursor.dotted_name("a name"), None
    if context.report.operation.endswith("COLUMN"):
        if len(name) < 2:
            raise InvalidInput("Name the column with its table, as in COMMENT ON COLUMN films.title.")
        name, column = name[:-1], name[-1]
    cursor.expect("IS")
    text = context.read_constant(cursor, "text in single quotes, or NULL")
    if not isinstance(text, str | None):
        raise InvalidInput("A comment is text in single quotes. NULL removes it.")
    cursor.end()
    ref = context.table_ref(name)
    if registry.plain(ref):
        context.begin_unstaged_commit(cursor)
        views.set_comment(context.caller, ref, column, text)
        return context.status(ref)
    table = staging.open_to_write(context, ref, [Action.ALTER_TABLE, Action.SELECT], unrestricted=True)
    path = None if column is None else join_path([column_named(table, column).name])
    context.begin_commit()
    return context.status(ref, branch=table.branch, version=columns.set_comment(table, path, text))
