"""What is done to a table's files without Lance, and how it is done in a folder."""

import os
import shutil
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lancegate.core import durable

_ABSENT = (FileNotFoundError, NotADirectoryError)


class FileFacts(NamedTuple):
    size: int
    written_at: float
    mark: str  # changes when the file is rewritten


class Files(ABC):
    """The files under one root. Paths are relative to it, and "" is the root itself.

    A change is on stable storage when its method returns.
    """

    def __init__(self, root: str) -> None:
        self._root = root

    def uri(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    @abstractmethod
    def facts(self, path: str) -> FileFacts | None:
        """None if there is no such file."""

    @abstractmethod
    def exists(self, path: str = "") -> bool:
        """Whether anything has this name: a file, a folder or a link."""

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """The names directly in a folder, in no order. A missing folder counts as empty."""

    @abstractmethod
    def folders(self, folder: str = "") -> list[str]:
        """The folders directly in a folder, sorted, without links."""

    @abstractmethod
    def walk(self, folder: str = "") -> Iterator[tuple[str, FileFacts]]:
        """Every file under a folder, by its path from that folder."""

    @abstractmethod
    def holds(self, folder: str, suffix: str) -> bool:
        """Whether a file directly in the folder has a name that ends with ``suffix``."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def read_range(self, path: str, start: int, length: int) -> bytes:
        """Fewer bytes if the file ends sooner. Raises FileNotFoundError."""

    @abstractmethod
    def create(self, path: str, content: bytes) -> bool:
        """Write the file whole, unless it exists. Of several who try at once, exactly one gets True."""

    @abstractmethod
    def replace(self, path: str, content: bytes) -> None:
        """Write the file atomically: a reader gets the old content or the new."""

    @abstractmethod
    def copy(self, source_uri: str, path: str) -> None:
        """Link or copy an immutable file of the same store to ``path``. It appears whole or not at all, and no byte
        passes through this process if the store can avoid it. Raises FileNotFoundError."""

    @abstractmethod
    def put_file(self, source: Path, path: str) -> None:
        """Store a local file of any size. The source must not change afterwards."""

    @abstractmethod
    def delete(self, *paths: str) -> None:
        """Delete the files in this order, skipping any that are absent."""

    @abstractmethod
    def delete_folder(self, folder: str = "") -> None: ...

    def keeps_old_versions(self) -> bool | None:
        """Whether what is deleted or replaced stays in the store. None if it will not say."""
        return False

    def sync(self, folder: str) -> None:  # noqa: B027
        """Make what Lance has deleted from a folder stay deleted after a power cut. A store needs no help."""


class LocalFiles(Files):
    def facts(self, path: str) -> FileFacts | None:
        try:
            file = os.stat(self.uri(path))
        except _ABSENT:
            return None
        if not stat.S_ISREG(file.st_mode):
            return None
        return FileFacts(file.st_size, file.st_mtime, f"{file.st_ino}:{file.st_mtime_ns}")

    def exists(self, path: str = "") -> bool:
        return os.path.lexists(self.uri(path))

    def names(self, folder: str = "") -> list[str]:
        try:
            return os.listdir(self.uri(folder))
        except _ABSENT:
            return []

    def folders(self, folder: str = "") -> list[str]:
        try:
            with os.scandir(self.uri(folder)) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        except OSError:
            return []

    def walk(self, folder: str = "") -> Iterator[tuple[str, FileFacts]]:
        top = self.uri(folder)
        for parent, _, names in os.walk(top, onerror=_unless_absent):
            for path in (os.path.relpath(f"{parent}/{name}", top) for name in names):
                if facts := self.facts(os.path.join(folder, path)):
                    yield path, facts

    def holds(self, folder: str, suffix: str) -> bool:
        try:
            with os.scandir(self.uri(folder)) as entries:
                return any(entry.name.endswith(suffix) for entry in entries)
        except _ABSENT:
            return False

    def read(self, path: str) -> bytes | None:
        try:
            return Path(self.uri(path)).read_bytes()
        except _ABSENT:
            return None

    def read_range(self, path: str, start: int, length: int) -> bytes:
        with open(self.uri(path), "rb") as file:
            file.seek(start)
            return file.read(length)

    def create(self, path: str, content: bytes) -> bool:
        target = self._in_its_folder(path)
        with tempfile.NamedTemporaryFile(dir=target.parent, prefix=".") as draft:
            draft.write(content)
            draft.flush()
            os.fchmod(draft.fileno(), target.parent.stat().st_mode & 0o666)
            try:
                durable.link(draft.name, target)
            except FileExistsError:
                return False
        return True

    def replace(self, path: str, content: bytes) -> None:
        with durable.replacing(self._in_its_folder(path)) as draft:
            draft.write_bytes(content)

    def copy(self, source_uri: str, path: str) -> None:
        target = self._in_its_folder(path)
        try:
            durable.link(source_uri, target)
        except OSError:
            with durable.replacing(target) as draft:
                shutil.copyfile(source_uri, draft)

    def put_file(self, source: Path, path: str) -> None:
        self.copy(str(source), path)

    def delete(self, *paths: str) -> None:
        for path in paths:
            with suppress(*_ABSENT):
                os.remove(self.uri(path))
        for folder in {os.path.dirname(path) for path in paths}:
            self.sync(folder)

    def delete_folder(self, folder: str = "") -> None:
        with suppress(*_ABSENT):
            shutil.rmtree(self.uri(folder))
            durable.sync(os.path.dirname(self.uri(folder)))

    def sync(self, folder: str) -> None:
        with suppress(*_ABSENT):
            durable.sync(self.uri(folder))

    def _in_its_folder(self, path: str) -> Path:
        target = Path(self.uri(path))
        durable.make_folders(target.parent)
        return target


def _unless_absent(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, _ABSENT):
        raise error
