"""Reads the bytes of many blobs end to end, as a column of binaries holds them."""

import errno
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from lancegate.core.errors import TableUnreadable
from lancegate.engine.blobs.blob_sources import FileSpan, InMemory, Source

_TOO_SHORT = "The file is shorter than its table says"
_OPEN_FILES = 16
_BYTES_A_READ = 32 * 2**20
_BYTES_SIDE_BY_SIDE = 2 * 2**20

_readers = ThreadPoolExecutor(16, "blob-cells")


def expect_whole(sources: Iterable[Source | None]) -> None:
    ends: dict[str, int] = {}
    for each in sources:
        if isinstance(each, FileSpan) and each.start + each.size > ends.get(each.path, 0):
            ends[each.path] = each.start + each.size
    with _blaming_the_table():
        if any(os.path.getsize(path) < end for path, end in ends.items()):
            raise OSError(errno.EIO, _TOO_SHORT)


def pieces(sources: Sequence[Source | None], piece_bytes: int) -> Iterator[bytes]:
    """Yields the bytes in pieces of ``piece_bytes`` if every blob is a ``FileSpan``, and otherwise blob by blob."""
    filled = [each for each in sources if each is not None and each.size]
    spans = [each for each in filled if isinstance(each, FileSpan)]
    with _blaming_the_table():
        if len(spans) < len(filled):
            yield from _one_by_one(filled, max(piece_bytes, _BYTES_SIDE_BY_SIDE))
            return
        with io.BufferedReader(_Spans(spans)) as file:  # it fills each piece in place, with no copy on the way
            yield from iter(partial(file.read, piece_bytes), b"")


@contextmanager
def _blaming_the_table() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TableUnreadable(f"A blob's file cannot be read: {error.strerror}.") from error


class _Spans(io.RawIOBase):
    def __init__(self, spans: Sequence[FileSpan]) -> None:
        self._waiting = [(span.path, span.start, span.size) for span in reversed(spans)]
        self._descriptors: dict[str, int] = {}

    def readable(self) -> bool:
        return True

    def readinto(self, into: memoryview) -> int:  # type: ignore[override]
        if not self._waiting:
            return 0
        path, start, size = self._waiting.pop()
        if path not in self._descriptors:
            if len(self._descriptors) == _OPEN_FILES:
                os.close(self._descriptors.popitem()[1])
            self._descriptors[path] = os.open(path, os.O_RDONLY)
        if not (count := os.preadv(self._descriptors[path], [into[:size]], start)):
            raise OSError(errno.EIO, _TOO_SHORT)
        if count < size:
            self._waiting.append((path, start + count, size - count))
        return count

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        super().close()


def _one_by_one(sources: Sequence[Source], bytes_at_once: int) -> Iterator[bytes]:
    """Yields each blob's bytes. Blobs in a store cost a round trip each, so they are read in parallel."""
    are_near = all(isinstance(source, FileSpan | InMemory) for source in sources)
    start, size = 0, 0
    for end, source in enumerate(sources, 1):
        if (size := size + source.size) >= bytes_at_once or end == len(sources):
            yield from (map if are_near else _readers.map)(_read, sources[start:end])
            start, size = end, 0


def _read(source: Source) -> bytes:
    with closing(source.open()) as reader:
        starts = range(0, source.size, _BYTES_A_READ)
        data = b"".join(reader.read(start, min(_BYTES_A_READ, source.size - start)) for start in starts)
    if len(data) != source.size:
        raise TableUnreadable("A blob's file is shorter than the table says.")
    return data
