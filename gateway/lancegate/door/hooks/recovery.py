"""Resolves interrupted commits before a vacuum can delete the versions that show whether they succeeded."""

from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.transfers import committed_offsets
from lancegate.door.versions import publications
from lancegate.door.writes import idempotency

_REMOVE_VERSIONS = (Change.UPKEEP, Change.ERASE)


def recover(table: OpenTable, change: Change) -> None:
    if change in _REMOVE_VERSIONS:
        idempotency.recover(table)
    if change in _REMOVE_VERSIONS and table.branch is None:
        committed_offsets.recover(table)
    if change in (*_REMOVE_VERSIONS, Change.PUBLISH) and table.branch is None:
        publications.recover(table)


before_change = [recover]
