"""What the scheduler does for tables with a write spec: see how much is waiting, and delete what is compacted."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import system_caller
from lancegate.core.names import LATEST
from lancegate.door.access import commits, snapshots, whole_table
from lancegate.door.access.tables import open_table
from lancegate.engine.lsm import compaction, state
from lancegate.records.catalog.models import Table
from lancegate.records.lsm.models import WatchedTable


@dataclass(frozen=True)
class Backlog:
    buckets: list[state.Bucket]

    @property
    def rows(self) -> int:
        return sum(bucket.rows for bucket in self.buckets)

    @property
    def waiting_since(self) -> datetime | None:
        times = [bucket.waiting_since for bucket in self.buckets if bucket.waiting_since is not None]
        return datetime.fromtimestamp(min(times), UTC) if times else None


def watched_tables() -> list[WatchedTable]:
    present = WatchedTable.objects.filter(table__state=Table.State.PRESENT, table__catalog__read_only=False)
    return list(present.select_related("table__catalog"))


def backlog(watched: WatchedTable) -> Backlog:
    """Measure the rows that await a checkpoint. Nobody sees this, so only the resulting checkpoint is audited."""
    memwal = snapshots.snapshot_of(watched.table, LATEST).memwal
    return Backlog(state.buckets(memwal) if memwal else [])


def collect_garbage(watched: WatchedTable) -> None:
    """Delete the generations that were already in the base a grace period ago, and note those that are in it now.

    A request that opened an older version may yet ask for its fresh rows, and LanceDB reads generations in place.
    """
    grace = timedelta(seconds=settings.LSM_GRACE_SECONDS)
    if watched.collectable_since is not None and timezone.now() - watched.collectable_since < grace:
        return
    if watched.collectable:
        table = open_table(system_caller("scheduler"), watched.table.ref, Action.MAINTAIN, detail="collect MemWAL")
        with commits.lock(table):  # a restore would move the watermarks back
            memwal = whole_table.for_upkeep(table.latest()).memwal
            if memwal is not None and memwal.root == watched.collectable_folder:
                marks = {shard: compaction.Collectable(*mark) for shard, mark in watched.collectable.items()}
                compaction.collect(memwal, marks)
    memwal = snapshots.snapshot_of(watched.table, LATEST).memwal
    marks = compaction.collectable(memwal) if memwal else {}
    if marks or watched.collectable:
        WatchedTable.objects.filter(pk=watched.pk).update(
            collectable=marks,
            collectable_folder=memwal.root if memwal else "",
            collectable_since=timezone.now() if marks else None,
        )
