"""Keeps a vacuum from erasing what tells whether a sink's interrupted commit happened."""

from lancegate.door import bookmarks
from lancegate.door.commits import Change
from lancegate.door.tables import OpenTable


def settle(table: OpenTable, change: Change) -> None:
    if change is Change.UPKEEP and table.branch is None:
        bookmarks.settle(table)


before_change = [settle]
