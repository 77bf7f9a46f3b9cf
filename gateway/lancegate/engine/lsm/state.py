"""What each bucket holds now, from storage."""

import threading
from dataclasses import dataclass

import pyarrow as pa
from cachetools import LRUCache

from lancegate.core.write_specs import Sharding
from lancegate.engine.format.memwal import Malformed, Manifest, MemWal, shard_id
from lancegate.engine.lsm import specs
from lancegate.engine.lsm.merging import reading_state


@dataclass(frozen=True)
class SealedRows:
    generation: int
    rows: int
    bytes: int
    sealed_at: float


@dataclass(frozen=True)
class Memtable:
    """The tail of a shard's log, which its writer also holds in memory."""

    end: int  # the position of the log's last entry
    rows: int = 0
    bytes: int = 0
    batches: int = 0
    started_at: float | None = None


@dataclass(frozen=True)
class Bucket:
    shard_id: str
    number: int | None  # None unless the table is sharded by bucket
    manifest: Manifest
    compacted_generation: int
    generations: tuple[SealedRows, ...]  # only those that the base table does not hold yet
    memtable: Memtable
    target_generation: int | None = None  # of a checkpoint that is under way

    @property
    def is_behind_target(self) -> bool:
        return self.compacted_generation < (self.target_generation or 0)

    @property
    def sealed_rows(self) -> int:
        return sum(each.rows for each in self.generations)

    @property
    def rows(self) -> int:
        """The number of rows awaiting compaction. A key that was written several times counts each time."""
        return self.memtable.rows + self.sealed_rows

    @property
    def bytes(self) -> int:
        return self.memtable.bytes + sum(each.bytes for each in self.generations)

    @property
    def waiting_since(self) -> float | None:
        return self.generations[0].sealed_at if self.generations else self.memtable.started_at


# Entries never change, so polling a busy table reads only those that are new.
_counted: LRUCache[tuple[object, ...], Memtable] = LRUCache(8192)
_lock = threading.Lock()


def buckets(memwal: MemWal) -> list[Bucket]:
    """The buckets that have ever been written to, sorted by number if they have one."""
    with reading_state():
        spec = specs.read(memwal)
        count = (spec and spec.num_buckets) or 0
        numbers = {shard_id(Sharding.BUCKET, pa.scalar(number)): number for number in range(count)}
        found = [_bucket(memwal, shard, numbers.get(shard)) for shard in memwal.shards()]
    return sorted(found, key=lambda bucket: bucket.number or 0)


def _bucket(memwal: MemWal, shard: str, number: int | None) -> Bucket:
    manifest = memwal.manifest(shard)
    memtable = _memtable(memwal, shard, manifest.replay_after)
    if memtable.end < manifest.last_seen:
        raise Malformed(f"entry {memtable.end + 1} of the log of shard {shard} is missing")
    pending = memwal.pending(shard, manifest)
    sealed = tuple(SealedRows(g.number, g.rows, g.bytes, memwal.sealed_at(shard, g)) for g in pending)
    return Bucket(shard, number, manifest, memwal.watermarks.get(shard, 0), sealed, memtable)


def _memtable(memwal: MemWal, shard: str, after: int) -> Memtable:
    first = memwal.entry_facts(shard, after + 1)
    if first is None:
        return Memtable(after)
    key = (memwal.files.uri(memwal.root), shard, after, first)
    with _lock:
        known = _counted.get(key, Memtable(after))
    for position, rows in memwal.entries(shard, known.end):
        known = Memtable(
            end=position,
            rows=known.rows + rows.num_rows,
            bytes=known.bytes + rows.nbytes,
            batches=known.batches + bool(rows.num_rows),
            started_at=first.written_at if known.rows or rows.num_rows else None,
        )
    with _lock:
        _counted[key] = known
    return known
