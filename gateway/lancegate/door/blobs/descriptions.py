"""What a reply needs to know of a blob: its size, ETag and media type, and the way to its bytes."""

import hashlib
import logging
import threading
from collections import deque
from contextlib import closing
from dataclasses import dataclass

from lancegate.core import media_types
from lancegate.core.errors import TableUnreadable
from lancegate.core.processes import caches
from lancegate.engine.blobs.blob_objects import ObjectSpan
from lancegate.engine.blobs.blob_sources import FileSpan, InMemory, Reader, Source

logger = logging.getLogger(__name__)

# Up to this size the ETag is a digest of the bytes. Reading a larger blob would cost too much, so its ETag is a digest
# of its position in an immutable file.
DIGEST_LIMIT = 2**20
HELD_BYTES = 64 * 2**20  # size of the cache of blobs recently read for their digests, which saves a second read
_LEAST_WEIGHT = 1000


@dataclass(slots=True, eq=False)
class Blob:
    size: int
    etag: str
    media_type: str
    _source: Source
    held: bytes | None = None  # the blob's bytes, until they are evicted from that cache

    @property
    def opens_at_once(self) -> bool:
        return self._source.opens_at_once

    @property
    def bytes_in_memory(self) -> int:
        return self.size if isinstance(self._source, InMemory) else 0

    def open(self) -> Reader:
        """Raises FileNotFoundError if a cleanup has removed the file since: look the blob up again."""
        return self._source.open() if (held := self.held) is None else InMemory(held)


_holding: deque[Blob] = deque()
_held_bytes = 0
_lock = threading.Lock()


def never_changes(source: Source) -> bool:
    return type(source) in (FileSpan, ObjectSpan)


def describe(source: Source) -> Blob:
    is_small = source.size <= DIGEST_LIMIT
    try:
        with closing(source.open()) as reader:
            head = reader.read(0, source.size if is_small else media_types.HEAD_LENGTH)
    except OSError as error:
        logger.warning("Cannot read a blob: %s", error)
        raise TableUnreadable("The blob's file cannot be read. The server's log has the details.") from error
    digest = hashlib.sha256(head if is_small else source.identity.encode()).hexdigest()
    blob = Blob(source.size, f'"{digest[:32]}"', media_types.media_type(head[: media_types.HEAD_LENGTH]), source)
    if is_small and never_changes(source):
        _hold(blob, head)
    return blob


def _hold(blob: Blob, data: bytes) -> None:
    global _held_bytes
    blob.held = data
    with _lock:
        _holding.append(blob)
        _held_bytes += blob.size + _LEAST_WEIGHT
    _let_go(HELD_BYTES)


def _let_go(down_to: int) -> None:
    global _held_bytes
    with _lock:
        while _held_bytes > down_to:
            oldest = _holding.popleft()
            oldest.held = None
            _held_bytes -= oldest.size + _LEAST_WEIGHT


caches.holds_values(lambda: _let_go(0))
