"""Keeps blocks of blobs from S3 on local disk, where the processes of one machine share them.

Each block is a file in its table's folder. It is renamed into place whole, so nothing needs a lock, and anything here
may be deleted at any time. Nothing is synced: a file that a power cut left short counts as absent.
"""

import errno
import hashlib
import os
import shutil
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from lancegate.engine.blobs.local_reads import read_if_in_memory

BLOCK, LARGE_BLOCK = 2**18, 2**20
FETCH_WAIT_SECONDS = 0.5  # a longer wait means that the store is slow, and its gate must then see each call
LEAST_WEIGHT = 2**14  # a smaller block counts as this large, which bounds the number of files
RECENT_MISSES = 256
FREE_BYTES = 2**30  # disk space to leave free, as the database may need it


class BlockCache:
    """An LRU cache on disk. Each process trims it whenever it has added a sixteenth of ``most_bytes``, so the cache may
    be over its limit by that much."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes
        self._allowance = 0
        self._trimming = threading.Lock()
        self._fetching: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._missed: deque[tuple[str, int]] = deque(maxlen=RECENT_MISSES)

    def of_table(self, name: str) -> "TableBlocks":
        return TableBlocks(self, f"{self.folder}/{name}")

    def keep_only(self, wanted_among: Callable[[list[str]], Collection[str]]) -> None:
        """Delete the blocks of every table that ``wanted_among`` does not pick from the cached tables' names."""
        with suppress(FileNotFoundError):
            if names := os.listdir(self.folder):
                for name in set(names).difference(wanted_among(names)):
                    shutil.rmtree(self.folder / name, ignore_errors=True)

    @contextmanager
    def fetch_lock(self, path: str) -> Iterator[None]:
        """Locks a block while it is fetched, so that one request serves concurrent reads of neighbouring blobs."""
        lock = self._fetching.setdefault(path, threading.Lock())
        is_held = lock.acquire(timeout=FETCH_WAIT_SECONDS)
        try:
            yield
        finally:
            if is_held:
                lock.release()

    def follows_a_miss(self, uri: str, start: int) -> bool:
        """Notes a miss in the block at ``start``, and says whether it or the block before it has just had another."""
        recent = self._missed.copy()
        self._missed.append((uri, start))
        return (uri, start) in recent or (uri, start - BLOCK) in recent

    def has_room_for(self, size: int) -> bool:
        self._allowance -= max(size, LEAST_WEIGHT)
        if self._allowance < self.most_bytes // 32:
            self.start_trimming()
        return self._allowance >= 0

    def start_trimming(self) -> None:
        if self._trimming.acquire(blocking=False):
            threading.Thread(target=self._trim_and_allow, name="block cache", daemon=True).start()

    def trim(self) -> None:
        """Evict the least recently used blocks, going by file times, and renew this process's allowance to add more."""
        self.folder.mkdir(0o700, exist_ok=True)
        blocks = []
        for table in os.listdir(self.folder):
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.folder / table) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        stat = entry.stat()
                        blocks.append((max(stat.st_atime, stat.st_mtime), max(stat.st_size, LEAST_WEIGHT), entry.path))
        allowance, held = self.most_bytes // 16, sum(weight for _, weight, _ in blocks)
        room = min(self.most_bytes, held + shutil.disk_usage(self.folder).free - FREE_BYTES) - allowance
        for _, weight, path in sorted(blocks):
            if held <= room:
                break
            Path(path).unlink(missing_ok=True)
            held -= weight
        self._allowance = allowance if room >= 0 else 0

    def _trim_and_allow(self) -> None:
        with suppress(OSError):  # nothing more is cached until a trim succeeds
            self.trim()
        self._trimming.release()


@dataclass(frozen=True, slots=True)
class TableBlocks:
    cache: BlockCache
    folder: str

    def path(self, uri: str, start: int, size: int) -> str:
        return f"{self.folder}/{hashlib.sha256(uri.encode()).hexdigest()[:32]}-{start}-{size}"

    def read(self, path: str, offset: int, length: int, *, may_wait: bool) -> bytes | None:
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                data = (os.pread if may_wait else read_if_in_memory)(descriptor, length, offset)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return data if data is not None and len(data) == length else None

    def write(self, path: str, data: memoryview) -> None:
        if not self.cache.has_room_for(len(data)):
            return
        draft = f"{path}.{os.getpid()}.{threading.get_ident()}"
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        except OSError as error:
            with suppress(OSError):
                if error.errno == errno.ENOENT:
                    os.makedirs(self.folder, 0o700)
                    self.write(path, data)
            return
        with suppress(OSError):  # a leftover draft is evicted like any block
            try:
                is_whole = os.write(descriptor, data) == len(data)
            finally:
                os.close(descriptor)
            if is_whole:
                os.replace(draft, path)
