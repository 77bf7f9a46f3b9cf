"""A blob as a file that can seek, so that a decoder fetches only the parts that it reads."""

import io
from collections.abc import Callable
from typing import Any

from lancegate.client.blobs import Download

LEAST_AHEAD, MOST_AHEAD = 2**15, 2**22


class BlobFile(io.RawIOBase):
    """A seekable blob. Read-ahead grows while reads are sequential. Raises BlobChanged if the blob is replaced."""

    def __init__(self, download: Callable[[int, int], Download], size: int, head: bytes) -> None:
        """``download`` takes an offset and a length."""
        self.size, self._download = size, download
        self._position, self._ahead = 0, LEAST_AHEAD
        self._start, self._held = 0, head

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._expect_open()
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        if whence not in starts or starts[whence] + offset < 0:
            raise ValueError(f"Cannot seek to {offset} with whence={whence}.")
        self._position = starts[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        """Returns fewer bytes than were asked for only at the end of the blob."""
        self._expect_open()
        end = self.size if size is None or size < 0 else min(self._position + size, self.size)
        held_end = self._start + len(self._held)
        is_near = self._start <= self._position <= held_end
        data = self._held[self._position - self._start : end - self._start] if is_near else b""
        if (missing := end - (start := self._position + len(data))) > 0:
            self._ahead = min(2 * self._ahead, MOST_AHEAD) if is_near else LEAST_AHEAD
            self._start, self._held = start, self._download(start, max(missing, self._ahead)).whole()
            data += self._held[:missing]
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def _expect_open(self) -> None:
        if self.closed:
            raise ValueError("The blob is closed.")
