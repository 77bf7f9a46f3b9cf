"""Keeps a protected main from changing."""

from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.versions import protection


def guard(table: OpenTable, change: Change) -> None:
    if change in (Change.ROWS, Change.UPSERT, Change.SCHEMA, Change.REPLACE):
        protection.refuse_if_protected(table)


before_change = [guard]
