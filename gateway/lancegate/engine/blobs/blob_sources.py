"""Where a blob's bytes are, and how to read a range of them."""

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import lance

from lancegate.core.errors import Forbidden, NotFound
from lancegate.engine.blobs.blob_objects import ExternalObject, vetted_object
from lancegate.engine.blobs.local_reads import read_if_in_memory
from lancegate.engine.failures import translated
from lancegate.engine.storage.locations import S3Access, from_lance, is_s3


class Reader(Protocol):
    """An open blob. Offsets count from its first byte, and the caller keeps them within its size."""

    def read(self, offset: int, length: int) -> bytes:
        """Exactly these bytes, or an error."""

    def read_now(self, offset: int, length: int) -> bytes | None:
        """These bytes if they can be had without waiting, else None."""

    def close(self) -> None: ...


class Source(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def identity(self) -> str:
        """A string that two sources share only if their bytes are the same."""

    @property
    def opens_at_once(self) -> bool:
        """Whether ``open`` is quick enough for the event loop."""

    def open(self) -> Reader: ...


def read_whole(source: Source) -> bytes:
    with closing(source.open()) as reader:
        return reader.read(0, source.size)


class FileReader:
    """Holds its file open, so that a download outlives a cleanup that removes the file."""

    __slots__ = ("_descriptor", "_start")

    def __init__(self, descriptor: int, start: int) -> None:
        self._descriptor, self._start = descriptor, start

    def read(self, offset: int, length: int) -> bytes:
        data = os.pread(self._descriptor, length, self._start + offset)
        if len(data) != length:
            raise OSError(errno.EIO, "The file is shorter than its table says")
        return data

    def read_now(self, offset: int, length: int) -> bytes | None:
        data = read_if_in_memory(self._descriptor, length, self._start + offset)
        return data if data is not None and len(data) == length else None

    def close(self) -> None:
        os.close(self._descriptor)


@dataclass(frozen=True, slots=True)
class FileSpan:
    """Part of a file that Lance wrote, which never changes and may hold other rows' bytes too."""

    path: str
    start: int
    size: int
    identity: str
    opens_at_once = True

    @property
    def reference(self) -> str:
        return Path(self.path).as_uri()

    def open(self) -> FileReader:
        return FileReader(os.open(self.path, os.O_RDONLY), self.start)


@dataclass(frozen=True, slots=True)
class ExternalFile:
    """Part of a file that a row only points to. It can change at any time, so it is never cached."""

    path: str
    start: int
    size: int
    identity: str
    opens_at_once = False

    @property
    def reference(self) -> str:
        return Path(self.path).as_uri()

    def open(self) -> FileReader:
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if _identity(os.fstat(descriptor), self.start, self.size) != self.identity:
            os.close(descriptor)
            raise FileNotFoundError("The file changed after it was checked")
        return FileReader(descriptor, self.start)


def _identity(file: os.stat_result, start: int, size: int) -> str:
    return f"{file.st_ino}:{file.st_mtime_ns}:{file.st_size}:{start}:{size}"


def local_path(uri: str) -> str | None:
    return None if is_s3(uri) else from_lance(uri)


External = ExternalFile | ExternalObject


def vetted_file(uri: str, start: int, size: int, bases: Sequence[str], access: S3Access | None = None) -> External:
    """The file at ``uri``, if its real path is under one of the bases. A size of 0 means the rest of the file."""
    if is_s3(uri):
        return vetted_object(uri, start, size, bases, access)
    path = local_path(uri)
    real = Path(os.path.realpath(path)) if path and "\0" not in path else None
    if real is None or not any(real.is_relative_to(base) for base in bases):
        raise Forbidden("This blob points outside the catalog's external_bases.")
    try:
        file = real.lstat()
    except OSError as error:
        raise NotFound("The file that this blob points to is not there.") from error
    size = size or file.st_size - start
    if not stat.S_ISREG(file.st_mode) or not 0 <= size <= file.st_size - start:
        raise NotFound("The file that this blob points to does not hold the bytes that its row names.")
    return ExternalFile(str(real), start, size, _identity(file, start, size))


@dataclass(frozen=True, slots=True)
class InMemory:
    """A cell of a plain binary column, or an empty blob."""

    data: bytes
    identity: str = ""
    opens_at_once = True

    @property
    def size(self) -> int:
        return len(self.data)

    def open(self) -> "InMemory":
        return self

    def read(self, offset: int, length: int) -> bytes:
        return self.data[offset : offset + length]

    read_now = read

    def close(self) -> None:
        pass


@dataclass(frozen=True, slots=True)
class ThroughLance:
    """A blob in a layout that we do not know, which Lance reads for us."""

    dataset: lance.LanceDataset
    column: str
    address: int
    size: int
    identity: str
    opens_at_once = False

    def open(self) -> "LanceReader":
        with translated():
            (file,) = self.dataset.take_blobs(self.column, addresses=[self.address])
        assert file is not None, "null blobs have no source"
        return LanceReader(file)


@dataclass(frozen=True, slots=True)
class LanceReader:
    file: lance.BlobFile

    def read(self, offset: int, length: int) -> bytes:
        with translated():
            return self.file.read_range(offset, length)

    def read_now(self, offset: int, length: int) -> None:
        return None

    def close(self) -> None:
        self.file.close()
