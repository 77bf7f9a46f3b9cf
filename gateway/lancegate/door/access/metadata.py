"""What any handle may learn of the whole table. No answer holds a cell's value, and a filtered caller's answers hold
no count of rows, except in the last section."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import split_path
from lancegate.core.diffs import IndexShape
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.versions import Branch, Summary, Tag, Version
from lancegate.core.write_specs import WriteSpec
from lancegate.door.access import snapshots, tables
from lancegate.door.access.tables import OpenTable
from lancegate.door.people import lineage
from lancegate.engine import fragments
from lancegate.engine.lsm import compaction, specs, state
from lancegate.engine.reads import scans, text_search
from lancegate.engine.transfers import committed_offsets, copies
from lancegate.engine.upkeep import indexes as engine_indexes
from lancegate.engine.upkeep import layouts
from lancegate.engine.versions import history, references
from lancegate.engine.versions.timeline import Timeline
from lancegate.engine.writes import transactions
from lancegate.records.catalog.models import Table

Reference = TypeVar("Reference", Tag, Branch)


# Versions


def look_up(ref: TableRef) -> tuple[Table, int]:
    """Return the named table's record and main's latest version. It checks no permission, so check that first."""
    record, snapshot = tables._locate(ref, LATEST)
    return record, snapshot.version


def latest_version(record: Table, branch: str | None) -> int:
    return snapshots.snapshot_of(record, At(branch=branch)).version


def tags(table: OpenTable) -> dict[str, Tag]:
    return _without_sizes(table, references.tags(table._snapshot))


def branches(table: OpenTable) -> dict[str, Branch]:
    return _without_sizes(table, references.branches(table._snapshot))


def _without_sizes(table: OpenTable, found: dict[str, Reference]) -> dict[str, Reference]:
    """Zero the manifest sizes for a filtered caller, since they reveal the number of fragments, hidden ones too."""
    return {name: replace(each, manifest_size=0) for name, each in found.items()} if table.is_filtered else found


def version_numbers(table: OpenTable) -> list[int]:
    return table._snapshot.versions() if table.reads_history else [table.version]


def versions(table: OpenTable, numbers: list[int]) -> list[Version]:
    found = history.describe(table._snapshot, numbers)
    if not table.reads_history:
        found = [replace(each, row_change=None) for each in found]
    return [replace(each, rows=None, row_change=None) for each in found] if table.is_filtered else found


def version_at(table: OpenTable, when: datetime) -> int | None:
    return Timeline(table._snapshot).version_at(when)


def column_lineage(table: OpenTable) -> lineage.View:
    return lineage.view(table.record, table._snapshot)


def latest_in_force(table: OpenTable, numbers: Collection[int]) -> int | None:
    """The newest of these versions that no restore has undone."""
    return history.latest_in_force(table._snapshot, numbers)


def find_commit(
    table: OpenTable, after: int, is_wanted: Callable[[transactions.Properties], object], *, newest: bool = False
) -> transactions.Landed | None:
    return transactions.find(table._snapshot, after, is_wanted, newest=newest)


def holds_any_file(table: OpenTable, files: Collection[str]) -> bool:
    return committed_offsets.holds_any(table._snapshot, files)


# Storage


def summary(table: OpenTable) -> Summary:
    table.expect(Action.SELECT)
    found = Summary(table.version, **vars(scans.totals(table._snapshot)))
    return replace(found, rows=None, size=None) if table.is_filtered else found


def layout(table: OpenTable) -> layouts.Layout | None:
    """Return the storage layout, or None unless the caller may read every row, since it counts all of them."""
    return None if table.is_filtered or Action.SELECT not in table.actions else layouts.layout(table._snapshot)


def field_ids(table: OpenTable) -> dict[str, int]:
    return scans.field_ids(table._snapshot)


def has_stable_row_ids(table: OpenTable) -> bool:
    return table._snapshot.dataset.has_stable_row_ids


def storage_version(table: OpenTable) -> str:
    return table._snapshot.dataset.data_storage_version


def column_layout(table: OpenTable) -> object:
    """A value to compare: data files written for one version fit any other version for which it is equal."""
    return copies.layout(table._snapshot)


# Indexes


def indexes(table: OpenTable) -> list[engine_indexes.Index]:
    """The indexes on unmasked columns, in order of name."""
    masked = set(table.schema.names) - set(table.clear_schema.names)
    found = [
        index
        for index in engine_indexes.describe(table._snapshot)
        if masked.isdisjoint(split_path(column, masked)[0] for column in index.columns)
    ]
    if table.is_filtered:
        return [replace(index, rows_indexed=None, rows_unindexed=None, segments=None, size=None) for index in found]
    return found


def index_shapes(table: OpenTable) -> list[IndexShape]:
    """The name, type and columns of every index."""
    return history.indexes(table._snapshot)


def text_indexed_columns(table: OpenTable) -> list[str]:
    return text_search.indexed_columns(table._snapshot)


def prewarm(table: OpenTable, index: str) -> None:
    engine_indexes.prewarm(table._snapshot, index)


# The LSM write path


def write_spec(table: OpenTable) -> WriteSpec | None:
    memwal = table._snapshot.memwal
    return specs.read(memwal) if memwal else None


def main_has_write_spec(table: OpenTable) -> bool:
    """Whether main's latest version has a write spec, whichever version or branch the handle is on."""
    return snapshots.unchecked(table.record, LATEST).memwal is not None


def why_no_upserts(table: OpenTable) -> str | None:
    memwal = table._snapshot.memwal
    return specs.NO_SPEC if memwal is None else specs.present_obstacle(memwal)


def maintained_indexes(table: OpenTable) -> list[str]:
    memwal = table._snapshot.memwal
    return [] if memwal is None else specs.maintained_indexes(memwal)


def maintainable_indexes(table: OpenTable) -> list[str]:
    return specs.maintainable_indexes(table._snapshot.dataset)


def needs_draining(table: OpenTable) -> bool:
    memwal = table._snapshot.memwal
    return memwal is not None and bool(compaction.targets(memwal) or compaction.needs_sealing(memwal))


def buckets(table: OpenTable) -> list[state.Bucket] | None:
    """None if the table has no write spec."""
    if table._snapshot.memwal is None:
        return None
    if table.is_filtered:
        table.refuse("The counts of fresh rows include rows that the row filter hides.")
    return state.buckets(table._snapshot.memwal)


# These count hidden rows too. They are for planning work, and are never shown to a filtered caller.


def rows_for_planning(table: OpenTable) -> int:
    return engine_indexes.indexable_rows(table._snapshot)


def fragment_rows_for_planning(table: OpenTable) -> dict[int, int]:
    return fragments.row_counts(table._snapshot)


def next_row_id(table: OpenTable) -> int:
    return fragments.next_row_id(table._snapshot)


def scripts_for_planning(table: OpenTable, column: str) -> tuple[float, bool]:
    """Sample an unmasked column. Returns the fraction that has Korean text, and whether any has Chinese or Japanese."""
    return engine_indexes.scripts_in(table._snapshot, table.clear_field(column).name)
