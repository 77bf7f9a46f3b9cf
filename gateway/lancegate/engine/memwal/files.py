"""The few things that are done to a MemWAL's files without Lance."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class FileFacts(NamedTuple):
    size: int
    written_at: float


class Files:
    """Paths are relative to a table's root."""

    def __init__(self, uri: str) -> None:
        self._uri = uri

    def uri(self, path: str) -> str:
        return f"{self._uri}/{path}"

    def facts(self, path: str) -> FileFacts | None:
        try:
            stat = os.stat(self.uri(path))
        except FileNotFoundError:
            return None
        return FileFacts(stat.st_size, stat.st_mtime)

    def read(self, path: str) -> bytes | None:
        try:
            return Path(self.uri(path)).read_bytes()
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.uri(folder))
        except FileNotFoundError:
            return []

    def create(self, path: str, content: bytes) -> bool:
        """Write the file whole, unless it exists. Of several who try at once, exactly one gets True."""
        target = Path(self.uri(path))
        with tempfile.NamedTemporaryFile(dir=target.parent, prefix=".") as draft:
            draft.write(content)
            draft.flush()
            os.fchmod(draft.fileno(), target.parent.stat().st_mode & 0o666)
            try:
                os.link(draft.name, target)
            except FileExistsError:
                return False
        return True

    def delete(self, path: str) -> None:
        Path(self.uri(path)).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.uri(folder))
