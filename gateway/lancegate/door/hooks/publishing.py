"""Keeps a protected main from changing, and a vacuum from erasing what tells how an interrupted publish ended."""

from lancegate.door import protection, publications
from lancegate.door.commits import Change
from lancegate.door.tables import OpenTable


def guard(table: OpenTable, change: Change) -> None:
    if change in (Change.ROWS, Change.UPSERT, Change.SCHEMA, Change.REPLACE):
        protection.refuse_if_protected(table)
    elif change in (Change.UPKEEP, Change.PUBLISH) and table.branch is None:
        publications.settle(table)


before_change = [guard]
