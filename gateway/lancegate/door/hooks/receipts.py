"""Notes which request a change belongs to, and keeps a vacuum from erasing how an interrupted one ended."""

from lancegate.door import receipts
from lancegate.door.commits import Change
from lancegate.door.tables import OpenTable


def note(table: OpenTable, change: Change) -> None:
    if change in (Change.ROWS, Change.REPLACE, Change.SCHEMA):
        receipts.begin(table, names_request=change is not Change.SCHEMA)
    elif change is Change.UPKEEP:
        receipts.settle(table)


before_change = [note]
