"""Keeps a change that may refer to an old version from overtaking the vacuum that is deleting it."""

from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.upkeep import vacuum

_LOOK_BACK = (Change.REFERENCE, Change.CLONE, Change.REPLACE, Change.PUBLISH, Change.REMOVE)
_PATIENCE_SECONDS = 20  # other writers wait behind this one


def wait_for_vacuum(table: OpenTable, change: Change) -> None:
    if change in _LOOK_BACK:
        with vacuum.deleting(table, _PATIENCE_SECONDS):
            pass


before_change = [wait_for_vacuum]
