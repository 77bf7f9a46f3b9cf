"""Rows given as JSON values, for the API and the console."""

from collections.abc import Mapping
from typing import Any

from lancegate.core.actions import Action
from lancegate.core.arrow.json_rows import rows_from_json
from lancegate.core.caller import Caller
from lancegate.core.names import At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.writes import row_writes
from lancegate.door.writes.committing import Written
from lancegate.door.writes.row_writes import Where


def insert(caller: Caller, ref: TableRef, head: At, rows: list[dict[str, Any]]) -> Written:
    table = open_table(caller, ref, Action.INSERT, head, detail="insert")
    return row_writes.insert(table, rows_from_json(rows, table.schema).to_reader())


def update(
    caller: Caller,
    ref: TableRef,
    head: At,
    where: Where,
    values: dict[str, Any] | None = None,
    expressions: Mapping[str, str] | None = None,
) -> Written:
    table = open_table(caller, ref, Action.UPDATE, head, also=[Action.SELECT], detail="update")
    typed = rows_from_json([values], table.schema) if values else None
    return row_writes.update(table, expressions or {}, where, values=typed)


def delete(caller: Caller, ref: TableRef, head: At, where: Where) -> Written:
    return row_writes.delete(open_table(caller, ref, Action.DELETE, head, also=[Action.SELECT], detail="delete"), where)
