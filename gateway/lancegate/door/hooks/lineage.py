"""Updates column lineage before and after changes that move columns, or that delete the versions which show it."""

from contextlib import suppress

from lancegate.core.errors import LancegateError
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.people import lineage


def follow(table: OpenTable, change: Change) -> None:
    if change in (Change.SCHEMA, Change.REPLACE, Change.PUBLISH, Change.UPKEEP, Change.ERASE) and table.branch is None:
        with suppress(LancegateError):  # the next restricted read tries again, and fails closed
            lineage.catch_up(table.record)


before_change = after_commit = [follow]
