"""Measures a table's decay from its manifests and listings. Of its data, it reads only keys and computed columns."""

import bisect
import math
from dataclasses import dataclass
from datetime import datetime

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.caller import Caller, system_caller
from lancegate.core.names import TableRef
from lancegate.door.access import decisions, unaudited, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import stores
from lancegate.door.derived import freshness
from lancegate.door.upkeep import key_upkeep, vacuum
from lancegate.engine.format import sizes
from lancegate.engine.format.freshness import change_mark as mark_of
from lancegate.engine.upkeep import cleanup, compaction, indexes
from lancegate.records.catalog.models import Table

LANCE_FRAGMENT_ROWS = 2**20  # Lance's own target
SIZE_STEPS = (10, 100, 1000, 10_000, 100_000, 1_000_000)


@dataclass(frozen=True)
class Measures:
    version: int
    rows: int
    size: int | None
    damaged_files: int  # data files that are missing or cut short
    repeats: key_upkeep.Repeats | None
    fragments: int
    fragment_sizes: list[int]  # a histogram of fragments' row counts, with SIZE_STEPS as the bucket bounds
    needless_fragments: int  # how many fewer there would be after a compaction
    deleted_rows: int
    droppable_rows: int  # the deleted rows that a compaction would leave out
    unindexed_rows: dict[str, int]  # by index
    versions: int
    old_versions: int  # those that a vacuum would remove
    reclaimable_bytes: int
    ages_at: datetime | None  # when the next version becomes old enough to vacuum
    computed: list[freshness.Status]


def may_see(caller: Caller, ref: TableRef) -> bool:
    """Every measure counts the whole table, so no filter or mask may apply."""
    return decisions.evaluate(caller, Action.MAINTAIN, ref).is_unrestricted


def expect_visible(table: OpenTable) -> None:
    decision = decisions.evaluate(table.caller, Action.MAINTAIN, table.ref)
    if not decision.is_unrestricted:
        reason = "A table's upkeep is shown only where no row filter or mask applies."
        decisions.refuse(table.caller, Action.MAINTAIN, table.ref, reason if decision.allowed else decision.reason)


def change_mark(record: Table) -> str:
    return mark_of(stores.location_of(record))


def open_unattended(ref: TableRef) -> OpenTable:
    """Open a table for a background health check. Like a listing, it is not audited, since no row is returned."""
    return unaudited.open_table(system_caller("health"), ref, Action.MAINTAIN, detail="health")


def measure(table: OpenTable, target_rows: int | None, retention: vacuum.Retention) -> Measures:
    expect_visible(table)
    snapshot = whole_table.for_upkeep(table)
    fragments = compaction.fragment_rows(snapshot)
    counts = [0] * (len(SIZE_STEPS) + 1)
    for stored, deleted in fragments:
        counts[bisect.bisect_right(SIZE_STEPS, stored - deleted)] += 1
    groups = compaction.Plan(snapshot, compaction.Options(target_rows)).groups
    needed = sum(math.ceil(group.rows / (target_rows or LANCE_FRAGMENT_ROWS)) for group in groups)
    choice = vacuum.choose(table, retention)
    removable = cleanup.explain(snapshot, choice.versions) if choice.versions else None
    damaged = sizes.count_damaged(snapshot)
    unindexed = {index.name: index.rows_unindexed or 0 for index in indexes.describe(snapshot)}
    if not damaged and (missing := key_upkeep.missing_index(table)):
        unindexed[missing.name] = indexes.indexable_rows(snapshot)
    computed_columns = [] if damaged else list(computed.declared(table.stored_schema))
    return Measures(
        version=table.version,
        rows=sum(stored - deleted for stored, deleted in fragments),
        size=sizes.total(snapshot),
        damaged_files=damaged,
        repeats=None if damaged else key_upkeep.repeats(table),
        fragments=len(fragments),
        fragment_sizes=counts,
        needless_fragments=max(sum(group.fragments for group in groups) - needed, 0),
        deleted_rows=sum(deleted for _, deleted in fragments),
        droppable_rows=sum(group.deleted_rows for group in groups),
        unindexed_rows=unindexed,
        versions=choice.total,
        old_versions=removable.versions if removable else 0,
        reclaimable_bytes=removable.bytes if removable else 0,
        ages_at=choice.changes_at,
        computed=[freshness.status(table, name, freshness.GLANCE_SECONDS) for name in computed_columns],
    )
