"""Keeps a protected main from changing."""

from lancegate.door import protection
from lancegate.door.commits import Change
from lancegate.door.tables import OpenTable


def guard(table: OpenTable, change: Change) -> None:
    if change in (Change.ROWS, Change.UPSERT, Change.SCHEMA, Change.REPLACE):
        protection.refuse_if_protected(table)


before_change = [guard]
