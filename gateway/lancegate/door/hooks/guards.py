"""Refuses a change to a table that is no longer as its author saw it."""

from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.writes import table_states


def check(table: OpenTable, change: Change) -> None:
    if (expects := table.caller.expects).kinds:
        expects.check(table_states.identity(table.id), table_states.columns(table), table_states.version(table))


before_change = [check]
