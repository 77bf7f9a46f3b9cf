"""Which tables' blobs this machine keeps on its disk.

A table's folder in the cache is named by its id and the time of its last erasure. Every web process keeps deleting
the folders that name no present table, so a drop or an erasure reaches all machines, even one that was off at the time.
"""

import threading
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from uuid import UUID

from cachetools import LRUCache
from django.conf import settings

from lancegate.core.processes import repeating
from lancegate.engine.blobs.blob_objects import ObjectSpan
from lancegate.engine.blobs.blob_sources import Source
from lancegate.engine.blobs.block_cache import BLOCK, LARGE_BLOCK, BlockCache
from lancegate.engine.reads import scans
from lancegate.engine.snapshots import Snapshot, once_per_snapshot
from lancegate.records.catalog.models import Table

TIDY_SECONDS = 5
READ_THROUGH_SHARE = 0.01  # a table seems to be read in full once this share of its rows has been requested
# After a power cut, some file systems keep a file's length but not its bytes, so the cache is keyed by boot id.
_BOOT = "".join(file.read_text()[:8] for file in Path("/proc/sys/kernel/random").glob("boot_id"))

_cache = BlockCache(settings.HOME / "blob-cache", settings.S3_CACHE_BYTES)
_is_used = False
_asked: LRUCache[str, int] = LRUCache(4096)
_lock = threading.Lock()


def start() -> None:
    """Enable the cache and its cleanup thread. Only long-lived processes do, as others might never evict anything."""
    global _is_used
    _is_used = settings.S3_CACHE_BYTES > 0
    _cache.start_trimming()
    repeating.start("blob cache", tidy, TIDY_SECONDS)


def read_through(record: Table, snapshot: Snapshot, source: Source | None) -> Source | None:
    if not _is_used or type(source) is not ObjectSpan:
        return source
    name = _name(record.id, record.erased_at)
    return replace(source, blocks=_cache.of_table(name), block=_block_for(source.size, name, snapshot))


def _block_for(size: int, table: str, snapshot: Snapshot) -> int | None:
    """Choose the block size to fetch and cache around a blob, or None to fetch only the blob.

    A small blob's neighbours are fetched with it if the cache could hold a blob of that size for every row. A large
    block costs several times as much as the blob alone, so it is used only once the table seems to be read in full.
    """
    if size > BLOCK:
        return BLOCK
    if size > LARGE_BLOCK // 8 or size * _rows_in(snapshot) > settings.S3_CACHE_BYTES:
        return None
    if size <= BLOCK // 8:
        return BLOCK
    with _lock:
        _asked[table] = asked = _asked.get(table, 0) + 1
    return LARGE_BLOCK if asked > _rows_in(snapshot) * READ_THROUGH_SHARE else None


@once_per_snapshot
def _rows_in(snapshot: Snapshot) -> int:
    return scans.count(snapshot, None)


def tidy() -> None:
    """Delete what is kept of tables that were dropped or erased. Other machines follow within ``TIDY_SECONDS``."""
    _cache.keep_only(_current)


def _name(table_id: UUID, erased_at: datetime | None) -> str:
    return f"{table_id}.{erased_at.timestamp() if erased_at else 0}.{_BOOT}"


def _current(names: list[str]) -> list[str]:
    ids = []
    for name in names:
        with suppress(ValueError):
            ids.append(UUID(name.partition(".")[0]))
    present = Table.objects.filter(id__in=ids if settings.S3_CACHE_BYTES else [], state=Table.State.PRESENT)
    return [_name(*each) for each in present.values_list("id", "erased_at")]
