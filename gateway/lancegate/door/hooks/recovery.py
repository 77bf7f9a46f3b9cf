"""Looks up the commits that were interrupted, before a vacuum can erase what tells how they ended."""

from lancegate.door import bookmarks, idempotency, publications
from lancegate.door.commits import Change
from lancegate.door.tables import OpenTable


def recover(table: OpenTable, change: Change) -> None:
    if change is Change.UPKEEP:
        idempotency.recover(table)
    if change is Change.UPKEEP and table.branch is None:
        bookmarks.recover(table)
    if change in (Change.UPKEEP, Change.PUBLISH) and table.branch is None:
        publications.recover(table)


before_change = [recover]
