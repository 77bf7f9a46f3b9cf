"""Moves a table's fresh rows into its base, for changes and reads that cannot work with them laid over it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from django.conf import settings

from lancegate.core import locks
from lancegate.core.actions import Action
from lancegate.core.caller import system_caller
from lancegate.core.errors import Throttled, Unavailable
from lancegate.door.access import commits
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.lsm import writer_link
from lancegate.engine.lsm import compaction
from lancegate.engine.lsm.compaction import Targets


def holding_upserts_off(table: OpenTable) -> AbstractContextManager[None]:
    """Each upsert holds this too. It is apart from the table's turn, so that none waits for a checkpoint.

    Whoever needs both takes the turn first.
    """
    return locks.hold(f"upserts {table.id}")


@contextmanager
def retried_by_clients() -> Iterator[None]:
    """LanceDB repeats a write that was answered 429, and not one that was answered 503."""
    try:
        yield
    except Unavailable as error:
        raise Throttled(error.message) from error


def seal(table: OpenTable) -> Targets:
    """Seal what has been acknowledged so far, and give the generations that then hold it all."""
    memwal = table._snapshot.memwal
    if memwal is None:
        return {}
    if compaction.needs_sealing(memwal):
        writer_link.seal(table.id)
    memwal = commits.latest(table)._snapshot.memwal
    return compaction.targets(memwal) if memwal else {}


def compact_once(table: OpenTable, targets: Targets) -> int:
    """One commit towards the targets, under the table's turn. Returns how many rows it held."""
    snapshot = table._snapshot
    assert snapshot.memwal is not None
    return compaction.compact(
        snapshot.memwal,
        snapshot.own_dataset(),
        targets,
        most_bytes=settings.LSM_MAX_FRESH_BYTES,
        author=table.caller.user,
    )


def drain_in_turn(table: OpenTable) -> None:
    """For one who holds the table's turn. Only rows that arrive meanwhile are left."""
    memwal = table._snapshot.memwal
    if memwal is None or not (compaction.targets(memwal) or compaction.needs_sealing(memwal)):
        return
    table = open_table(system_caller("drain"), table.ref, Action.MAINTAIN, detail=f"drain for {table.caller.user}")
    targets = seal(table)
    while (memwal := table._snapshot.memwal) and compaction.outstanding(memwal, targets):
        with commits.announcing(table, commits.Change.UPKEEP):
            compact_once(table, targets)
        table = commits.latest(table)


def caught_up(table: OpenTable) -> OpenTable:
    """The same rights on a base that holds every row acknowledged before this call. Upserts go on meanwhile."""
    with commits.lock(table):
        drain_in_turn(commits.latest(table))
        table = commits.latest(table)
    return replace(table, _snapshot=table._snapshot.base)
