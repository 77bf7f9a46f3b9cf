"""The files that a publish gives to main: links to the branch's, and new deletion files."""

import logging
import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
from lance.fragment import DeletionFile

from lancegate.core.errors import Conflict, LancegateError
from lancegate.engine.format import paths
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import Location

logger = logging.getLogger(__name__)

_COPIES_AT_ONCE = 16  # on S3 each is a round trip, and a table of blobs has many files


class NewFiles:
    """Files added under the root of a table or a branch before a commit names them. Until then no reader can tell."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._root, self._files = snapshot.location.at(snapshot.root), snapshot.files
        self._added: list[str] = []

    def has(self, name: str) -> bool:
        return self._files.facts(_inside(name)) is not None

    def reserve(self, name: str) -> Location:
        """Where Lance is to write a new file."""
        self._added.append(_inside(name))
        return self._root / name

    def write_deletions(self, fragment_id: int, read_version: int, offsets: pa.Array) -> DeletionFile:
        file = DeletionFile(read_version, secrets.randbits(63), "array", len(offsets))
        self.reserve(name := str(file.path(fragment_id)))
        self._files.create(name, deletions(offsets))
        return file

    def link(self, source: Snapshot, name: str, new_name: str | None = None, *, if_there: bool = False) -> None:
        """Give the table its own name for a file, which outlives the other: a hard link, or a copy within the store."""
        if self.has(new_name or name):
            return  # names are random and files never change, so this is what an earlier publish left
        self.reserve(new_name or name)
        try:
            self._files.copy(source.files.uri(_inside(name)), new_name or name)
        except FileNotFoundError:
            if not if_there:
                raise

    def link_all(self, source: Snapshot, names: Iterable[str], *, if_there: bool = False) -> None:
        threads = ThreadPoolExecutor(1 if self._root.s3 is None else _COPIES_AT_ONCE)
        try:
            list(threads.map(partial(self.link, source, if_there=if_there), set(names)))
        finally:
            threads.shutdown(cancel_futures=True)

    def link_data_file(self, source: Snapshot, name: str) -> None:
        """With its blobs."""
        self.link(source, paths.data_file(name))
        folder = paths.blob_folder(paths.data_file(name))
        self.link_all(source, (f"{folder}/{path}" for path, _ in source.files.walk(_inside(folder))))

    def remove(self) -> None:
        try:
            self._files.delete(*self._added)
        except (OSError, LancegateError) as error:  # the caller has a failure of its own to report
            logger.warning("The files of a failed publish stay in %s until a vacuum: %s", self._root.uri, error)


def deletions(offsets: pa.Array) -> bytes:
    """A deletion file of the kind "array"."""
    schema = pa.schema([pa.field("row_id", pa.uint32(), nullable=False)])
    content = pa.BufferOutputStream()
    with pa.ipc.new_file(content, schema) as writer:
        writer.write_batch(pa.record_batch([offsets], schema=schema))
    return bytes(content.getvalue())


def _inside(name: str) -> str:
    if not paths.is_inside(name):
        raise Conflict("The branch names a file outside its own folder.")
    return name
