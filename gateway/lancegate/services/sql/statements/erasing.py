"""ERASE FROM t WHERE …, which queues a job."""

from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor
from lancegate.services.sql.statements import upkeep


def erase(context: Context, cursor: Cursor) -> Rows:
    cursor.expect("FROM")
    ref = context.read_table(cursor)
    cursor.expect("WHERE")
    where = context.lance_text(cursor.until("WITH", what="a condition"), cursor.script)
    return upkeep.queue(context, cursor, "erase", ref, context.read_options(cursor) | {"filter": where})
