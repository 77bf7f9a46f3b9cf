"""Where uploaded files wait, so that any machine can go on with what another has received.

For a catalog on S3 that is a hidden folder under its root, and for any other the home's ``uploads`` folder. Nothing
here checks a permission: an upload's record says whose it is.
"""

import io
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from django.conf import settings

from lancegate.core.errors import LancegateError, Unavailable
from lancegate.door.catalogs import stores
from lancegate.engine.storage.locations import Files, Location, is_s3
from lancegate.records.catalog.models import Catalog

logger = logging.getLogger(__name__)

FOLDER = ".lancegate-uploads"
_READ_BYTES = 4 * 2**20


def is_shared(catalog: Catalog) -> bool:
    return is_s3(catalog.root) and not catalog.read_only


def _area(catalog: Catalog | None) -> Location:
    if catalog is None or not is_shared(catalog):
        return Location(str(settings.UPLOADS))
    return stores.root_of(catalog) / FOLDER


class Shelf:
    """The files of one upload. The server makes every name."""

    def __init__(self, catalog: Catalog | None, name: str) -> None:
        self._files = (_area(catalog) / name).files

    def keep(self, source: Path, name: str) -> None:
        try:
            self._files.put_file(source, name)
        except OSError as error:
            raise Unavailable(f"The server cannot store the upload: {error.strerror}.") from error

    def sizes(self) -> dict[str, int]:
        return {name: facts.size for name, facts in self._files.walk()}

    def exists(self) -> bool:
        return self._files.exists()

    def open(self, name: str, size: int) -> BinaryIO:
        return io.BufferedReader(_Ranges(self._files, name, size))

    def discard(self, name: str) -> None:
        with _logging_failure():
            self._files.delete(name)

    def remove(self) -> None:
        with _logging_failure():
            self._files.delete_folder()


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except (LancegateError, OSError) as error:
        logger.warning("Cannot remove an upload's files now: %s", error)


def sweep(kind: re.Pattern[str], living: Callable[[], set[str]], idle_seconds: float) -> None:
    """Remove the shelves with this kind of name that belong to no upload.

    Another installation may use the same root, so only those that were not written for ``idle_seconds``.
    """
    for catalog in (None, *filter(is_shared, Catalog.objects.all())):
        with _logging_failure():
            files = _area(catalog).files
            names = set(filter(kind.fullmatch, files.folders()))  # listed first, so that each has its row by now
            for name in names and names - living():
                if all(time.time() - facts.written_at >= idle_seconds for _, facts in files.walk(name)):
                    files.delete_folder(name)


class _Ranges(io.RawIOBase):
    """A file read in ranges. It reads ahead itself, since a text stream bypasses buffers to read a few kilobytes."""

    def __init__(self, files: Files, name: str, size: int) -> None:
        self._files, self._name, self._size, self._position = files, name, size, 0
        self._block_start, self._block = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._block_start, self._block = self._position, self._fetch(min(self._size - self._position, _READ_BYTES))
        content = memoryview(self._block)[self._position - self._block_start :][: len(buffer)]
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _fetch(self, length: int) -> bytes:
        with suppress(FileNotFoundError):
            if content := self._files.read_range(self._name, self._position, length):
                return content
        raise Unavailable("A file of the upload was removed or replaced meanwhile.")
