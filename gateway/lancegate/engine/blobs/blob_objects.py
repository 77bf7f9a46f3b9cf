"""Reads blobs that lie in objects on S3."""

import errno
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from lancegate.core.errors import Forbidden, NotFound
from lancegate.engine.blobs.block_cache import BLOCK, TableBlocks
from lancegate.engine.storage.locations import Location, from_lance
from lancegate.engine.storage.s3 import S3Files
from lancegate.engine.storage.s3_access import S3Access

ONE_READ, FIRST_WINDOW, LARGEST_WINDOW = 2**18, 2**19, 2**22

_ahead = ThreadPoolExecutor(8, "read-ahead")


@dataclass(frozen=True, slots=True)
class ObjectSpan:
    """Part of an object that Lance wrote, which never changes and may hold other rows' bytes too."""

    uri: str
    access: S3Access
    start: int
    size: int
    identity: str
    etag: str | None = None
    blocks: TableBlocks | None = None
    block: int | None = BLOCK  # the cache's block size. With None, the blob is cached alone, as one block
    opens_at_once = True

    @property
    def reference(self) -> str:
        return Location(self.uri, self.access).lance_uri

    def open(self) -> "ObjectReader":
        return ObjectReader(self)

    def fetch(self, offset: int, length: int, spare: int = 0) -> bytes:
        """Reads the range from S3, and up to ``spare`` more bytes if the object has them."""
        files, start = S3Files(self.uri, self.access), self.start + offset
        if self.etag:
            data = files.read_range("", start, length, mark=self.etag)
        else:
            data = files.read_part(start, length + spare)
        if len(data) < length:
            raise OSError(errno.EIO, "The object is shorter than its table says")
        return data

    def _blocks_of(self, offset: int, length: int) -> list[tuple[int, int]]:
        """The start and size of each block that the range touches. Starts count from the blob's first byte."""
        if (size := self.block) is None:
            return [(0, self.size)]
        return [(at, size) for at in range(offset - (self.start + offset) % size, offset + length, size)]

    def _alone(self, offset: int, length: int) -> "ObjectSpan | None":
        """A short range inside a large blob, as a blob of its own. Its block would cost several times as much."""
        is_short = offset > 0 and 2 * length < BLOCK < self.size
        return replace(self, start=self.start + offset, size=length, block=None) if is_short else None

    def begins_in_cache(self) -> bool:
        ((at, size),) = self._blocks_of(0, 1)
        return self.blocks is not None and os.path.exists(self.blocks.path(self.uri, self.start + at, size))

    def cached(self, offset: int, length: int, *, may_wait: bool) -> bytes | None:
        if self.blocks is None:
            return None
        parts = []
        for at, size in self._blocks_of(offset, length):
            path, first = self.blocks.path(self.uri, self.start + at, size), max(at, offset)
            part = self.blocks.read(path, first - at, min(at + size, offset + length) - first, may_wait=may_wait)
            if part is None:
                alone = self._alone(offset, length)
                return None if alone is None else alone.cached(0, length, may_wait=may_wait)
            parts.append(part)
        return b"".join(parts)

    def read(self, offset: int, length: int) -> bytes:
        """Reads from the cache. On a miss it fetches the whole blocks in one request, and caches them."""
        if self.blocks is None or not length:
            return self.fetch(offset, length)
        if (data := self.cached(offset, length, may_wait=True)) is not None:
            return data
        if length > ONE_READ and self.size > self.blocks.cache.most_bytes // 4:  # it would evict all others
            return self.fetch(offset, length)
        blocks, end = self._blocks_of(offset, length), offset + length
        (first, size), last = blocks[0], blocks[-1][0]
        if first < last and self.size < size:  # a neighbouring blob's read may have cached either block
            return self.read(offset, last - offset) + self.read(last, end - last)
        alone = self._alone(offset, length)
        if alone and not self.blocks.cache.follows_a_miss(self.uri, self.start + first):
            return alone.read(0, length)
        with self.blocks.cache.fetch_lock(self.blocks.path(self.uri, self.start + first, size)):
            if (data := self.cached(offset, length, may_wait=True)) is not None:
                return data
            data = self.fetch(first, end - first, last + size - end)
            for at, _ in blocks:
                path = self.blocks.path(self.uri, self.start + at, size)
                self.blocks.write(path, memoryview(data)[at - first :][:size])
        return data[offset - first : end - first]


@dataclass(frozen=True, slots=True)
class ExternalObject(ObjectSpan):
    """Part of an object that a row only points to. It is never cached, and a read fails if its ``etag`` has changed."""


class ObjectReader:
    """A lone read is at most one GET, of little more. Reads that follow one another are served from growing windows,
    and the next window is fetched while this one is sent, so a download holds two at most."""

    def __init__(self, span: ObjectSpan) -> None:
        self._span = span
        self._start, self._held = -1, b""
        self._window = FIRST_WINDOW
        self._coming: Future[bytes] | None = None  # what follows the held bytes

    def read(self, offset: int, length: int) -> bytes:
        if (data := self._from_window(offset, length)) is not None:
            return data
        end, coming, self._coming = self._start + len(self._held), self._coming, None
        if not self._start <= offset <= end:
            self._start, self._held = offset, self._span.read(offset, length)
            return self._held
        held = self._held[offset - self._start :]
        if coming is not None and not coming.cancel():  # a fetch not yet begun may be queued behind a slow store
            held += coming.result()
        if len(held) < length:
            held += self._fetch_window(offset + len(held), length - len(held))
        self._start, self._held = offset, held
        return held[:length]

    def read_now(self, offset: int, length: int) -> bytes | None:
        data = self._from_window(offset, length)
        return self._span.cached(offset, length, may_wait=False) if data is None and self._coming is None else data

    def _from_window(self, offset: int, length: int) -> bytes | None:
        position, end = offset - self._start, self._start + len(self._held)
        if position < 0 or offset + length > end:
            return None
        if self._coming is None and end < self._span.size and 4 * position >= len(self._held):
            self._coming = _ahead.submit(self._fetch_window, end, 0)
        return self._held[position : position + length]

    def _fetch_window(self, offset: int, at_least: int) -> bytes:
        length, self._window = max(self._window, at_least), min(2 * self._window, LARGEST_WINDOW)
        return self._span.read(offset, min(length, self._span.size - offset))

    def close(self) -> None:
        if self._coming is not None:
            self._coming.cancel()


def vetted_object(uri: str, start: int, size: int, bases: Sequence[str], access: S3Access | None) -> ExternalObject:
    """The object at ``uri``, if it is under one of the bases. A size of 0 means the rest of the object."""
    plain = from_lance(uri) or ""
    # Stores and proxies interpret these segments and characters differently, so a key with one might lead anywhere.
    is_plain = not {"", ".", ".."} & set(plain.split("/")[2:]) and plain.isprintable() and "\\" not in plain
    is_whole_url = not {"?", "#"} & set(uri)
    if access is None or not (is_plain and is_whole_url) or not any(plain.startswith(f"{base}/") for base in bases):
        raise Forbidden("This blob points outside the catalog's external_bases.")
    if (facts := S3Files(plain, access).facts("")) is None:
        raise NotFound("The file that this blob points to is not there.")
    size = size or facts.size - start
    if not 0 <= size <= facts.size - start:
        raise NotFound("The file that this blob points to does not hold the bytes that its row names.")
    return ExternalObject(plain, access, start, size, f"{facts.mark}:{facts.size}:{start}:{size}", facts.mark)
