"""Merges sealed generations into the base table, and deletes the files that are then no longer needed."""

from collections.abc import Mapping
from typing import NamedTuple

import lance
import pyarrow as pa
import pyarrow.compute as pc
from lance.mem_wal import CompactedSsTable

from lancegate.core.arrow.columns import primary_key
from lancegate.core.errors import Conflict, TableUnreadable
from lancegate.core.expressions.quoting import all_of, any_of
from lancegate.engine.format.memwal import ROOT_FOLDER, TOMBSTONE, Generation, MemWal
from lancegate.engine.lsm.merging import newest, reading_state, stored_rows
from lancegate.engine.reads.keys import key_filter
from lancegate.engine.storage.locations import Location
from lancegate.engine.writes import transactions

Targets = Mapping[str, int]  # for each shard, a generation


class Collectable(NamedTuple):
    """How much of one shard the base table held at some moment, and so how much of it can be deleted."""

    generation: int
    position: int  # in the log; 0 if that is not known


def targets(memwal: MemWal) -> dict[str, int]:
    """The newest sealed generation of each shard that has any to compact."""
    with reading_state():
        pending = {shard: memwal.pending(shard, memwal.manifest(shard)) for shard in memwal.shards()}
    return {shard: generations[-1].number for shard, generations in pending.items() if generations}


def needs_sealing(memwal: MemWal) -> bool:
    with reading_state():
        return any(memwal.has_tail(shard, memwal.manifest(shard)) for shard in memwal.shards())


def outstanding(memwal: MemWal, wanted: Targets) -> dict[str, int]:
    """The targets that this version of the base table has not passed."""
    with reading_state():
        return {shard: target for shard, target in wanted.items() if memwal.watermarks.get(shard, 0) < target}


def compact(memwal: MemWal, dataset: lance.LanceDataset, wanted: Targets, *, most_bytes: int, author: str) -> int:
    """Merges generations towards the targets, committing rows and watermarks together. Returns the number of rows.

    ``dataset`` is the MemWAL's version, and nobody else holds it. Lance refuses a repeated or late commit.
    """
    with reading_state():
        chosen = _choose(memwal, outstanding(memwal, wanted), most_bytes)
        if not chosen:
            return 0
        schema = dataset.schema
        parts = (memwal.read_generation(shard, generation) for shard, generation in chosen)
        rows = newest(schema, stored_rows(schema, parts))
        key = primary_key(schema)
        merge = dataset.merge_insert(key).when_matched_update_all().when_not_matched_insert_all()
        if (deleted := rows.filter(rows[TOMBSTONE]).select(key)).num_rows:
            merge = merge.when_not_matched_by_source_delete(_having_keys(deleted))
        marks = {shard: generation.number for shard, generation in chosen}
        compacted = [CompactedSsTable(*mark) for mark in marks.items()]
        merge = merge.mark_sstables_as_compacted(compacted, memwal.dir_id)  # type: ignore[arg-type] # older MemWALs have none
        try:
            live = rows.filter(pc.invert(rows[TOMBSTONE])).select(schema.names).cast(schema)
            transaction, _ = merge.execute_uncommitted(live)
            transactions.commit(dataset, transaction, author, fault=TableUnreadable)
        except (OSError, Conflict):
            if dataset.latest_version == dataset.version:
                raise
            return 0  # another program committed first, so the next pass starts from what it left
    return int(rows.num_rows)


def _choose(memwal: MemWal, wanted: Targets, most_bytes: int) -> list[tuple[str, Generation]]:
    """Each shard's oldest generations first, until they fill the memory that one pass may use."""
    chosen: list[tuple[str, Generation]] = []
    size = 0
    for shard, target in wanted.items():
        pending = [each for each in memwal.pending(shard, memwal.manifest(shard)) if each.number <= target]
        if not pending:
            raise ValueError(f"generation {target} of shard {shard} is neither compacted nor listed")
        for generation in pending:
            size += generation.bytes
            if chosen and size > most_bytes:
                return chosen
            chosen.append((shard, generation))
    return chosen


def _having_keys(keys: pa.Table) -> str:
    *leading, last = keys.schema
    groups = keys.group_by([field.name for field in leading]).aggregate([(last.name, "list")]) if leading else None
    if groups is None:
        return key_filter(last, keys[last.name].to_pylist())
    return any_of(
        str(all_of(*(key_filter(f, [row[f.name]]) for f in leading), key_filter(last, row[f"{last.name}_list"])))
        for row in groups.to_pylist()
    )


def collectable(memwal: MemWal) -> dict[str, Collectable]:
    """What can be deleted once nobody opens a version older than this one."""
    found = {}
    with reading_state():
        for shard in memwal.shards():
            manifest = memwal.manifest(shard)
            position = 0 if memwal.pending(shard, manifest) else manifest.replay_after
            generation = min(memwal.watermarks.get(shard, 0), manifest.current_generation - 1)
            has_files = position and memwal.entry_facts(shard, position)
            if has_files or any(each.number <= generation for each in manifest.generations):
                found[shard] = Collectable(generation, position)
    return found


def collect(memwal: MemWal, marks: Mapping[str, Collectable]) -> None:
    """Delete what ``collectable`` gave earlier, as far as this version still holds it."""
    with reading_state():
        for shard, mark in marks.items():
            if mark.generation <= memwal.watermarks.get(shard, 0):
                memwal.delete_generations(shard, mark.generation)
                memwal.delete_entries(shard, mark.position)


def clear(memwal: MemWal | None, table: Location) -> None:
    """Delete every row left in any of the table's MemWALs. The table must be drained, and upserts held off."""
    for name in filter(ROOT_FOLDER.fullmatch, table.files.folders()):
        if memwal is None or name != memwal.root:
            table.files.delete_folder(name)
    if memwal is None:
        return
    if targets(memwal) or needs_sealing(memwal):
        raise Conflict("Another program is upserting to the table. Stop it, and try again.")
    with reading_state():
        for shard in memwal.shards():
            manifest = memwal.manifest(shard)
            memwal.delete_generations(shard, manifest.current_generation)
            memwal.delete_entries(shard, manifest.replay_after)
