"""Moves a table's fresh rows into its base, for changes and reads that cannot work with them laid over it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.caller import system_caller
from lancegate.core.errors import Throttled, Unavailable
from lancegate.core.processes import locks
from lancegate.door.access import commits, metadata, whole_table
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.automation import announcements
from lancegate.door.lsm import writer_link
from lancegate.engine.lsm import compaction
from lancegate.engine.lsm.compaction import Targets


def holding_upserts_off(table: OpenTable) -> AbstractContextManager[None]:
    """The lock that each upsert holds. It is separate from the write lock, so that no upsert waits for a checkpoint.

    Whoever needs both takes the write lock first.
    """
    return locks.hold(f"upserts {table.id}")


@contextmanager
def retried_by_clients() -> Iterator[None]:
    """Turn ``Unavailable`` into ``Throttled``, since LanceDB retries a write after a 429 but not after a 503."""
    try:
        yield
    except Unavailable as error:
        raise Throttled(error.message) from error


def seal(table: OpenTable) -> Targets:
    """Seal what has been acknowledged so far, and give the generations that then hold it all."""
    memwal = whole_table.for_upkeep(table).memwal
    if memwal is None:
        return {}
    if compaction.needs_sealing(memwal):
        writer_link.seal(table.id)
    memwal = whole_table.for_upkeep(table.latest()).memwal
    return compaction.targets(memwal) if memwal else {}


def compact_once(table: OpenTable, targets: Targets) -> int:
    """Make one commit towards the targets, and return its number of rows. The caller must hold the write lock."""
    snapshot = whole_table.for_upkeep(table)
    assert snapshot.memwal is not None
    return compaction.compact(
        snapshot.memwal,
        snapshot.own_dataset(),
        targets,
        most_bytes=settings.LSM_MAX_FRESH_BYTES,
        author=table.caller.user,
    )


def drain_under_lock(table: OpenTable) -> None:
    """Move fresh rows into the base, except those that arrive meanwhile. The caller must hold the write lock."""
    if not metadata.needs_draining(table):
        return
    table = open_table(system_caller("drain"), table.ref, Action.MAINTAIN, detail=f"drain for {table.caller.user}")
    targets = seal(table)
    while (memwal := whole_table.for_upkeep(table).memwal) and compaction.outstanding(memwal, targets):
        with announcements.of_change(table, commits.Change.UPKEEP):
            compact_once(table, targets)
        table = table.latest()


def caught_up(table: OpenTable) -> OpenTable:
    """Drain the table, and return a handle whose base has every row acknowledged so far. Upserts are not blocked."""
    with commits.lock(table):
        drain_under_lock(table.latest())
        table = table.latest()
    return table.without_fresh_rows()
