"""The second way to reach data: the engine's snapshot, with no row filter and no mask."""

from lancegate.core.actions import Action
from lancegate.core.names import At
from lancegate.door.access import snapshots
from lancegate.door.access.tables import OpenTable
from lancegate.engine.snapshots import Snapshot


def snapshot(table: OpenTable) -> Snapshot:
    """Return the raw snapshot. Refuses unless the caller may read every row and column anyway."""
    table._expect_to_read_everything()
    return table._snapshot


def merge_base(table: OpenTable, at: At) -> Snapshot:
    """Open an earlier version for a publish to compare with. History is not checked, so show the caller none of it."""
    table._expect_to_read_everything()
    return snapshots.snapshot_of(table.record, at)


def for_upkeep(table: OpenTable) -> Snapshot:
    """As ``snapshot``, but also allows a ``table:Maintain`` handle, whose caller may be restricted or read nothing.

    Indexes, compaction, vacuum and checkpoints must cover hidden rows too. No value may reach the caller.
    """
    return table._snapshot if Action.MAINTAIN in table.actions else snapshot(table)


def as_reader(table: OpenTable) -> OpenTable:
    """A handle that can also select, for an unrestricted caller whose other action includes reading the rows."""
    table._expect_to_read_everything()
    return table._with(actions=tuple(dict.fromkeys((*table.actions, Action.SELECT))))
