"""The files that a publish gives to main: links to the branch's, and new deletion files."""

import copy
import logging
import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import unquote

import pyarrow as pa
from lance.file import LanceFileWriter
from lance.fragment import DataFile, DeletionFile, FragmentMetadata

from lancegate.core.arrow.columns import blank_value
from lancegate.core.errors import Conflict, LancegateError
from lancegate.engine.format import descriptors, paths
from lancegate.engine.format.descriptors import Kind
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import Location

logger = logging.getLogger(__name__)

_COPIES_AT_ONCE = 16  # on S3 each is a round trip, and a table of blobs has many files
_FILLER_ROWS = 8192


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
        """Link a file into this table so that it outlives the source's: a hard link, or a copy within the store."""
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
        """Links a data file and the blob files beside it."""
        self.link(source, paths.data_file(name))
        folder = paths.blob_folder(paths.data_file(name))
        self.link_all(source, (f"{folder}/{path}" for path, _ in source.files.walk(_inside(folder))))

    def remove(self) -> None:
        try:
            self._files.delete(*self._added)
        except (OSError, LancegateError) as error:  # the caller has a failure of its own to report
            logger.warning("The files of a failed publish stay in %s until a vacuum: %s", self._root.uri, error)


class BranchFiles(NewFiles):
    """Gives main its own name for the files of a branch."""

    def __init__(self, main: Snapshot, head: Snapshot) -> None:
        super().__init__(main)
        self._head = head
        mains, heads = main.dataset.base_paths(), head.dataset.base_paths()
        self._shared_bases = {each for each in mains.keys() & heads.keys() if mains[each].path == heads[each].path}

    def data_file(self, file: DataFile) -> DataFile:
        result = copy.copy(file)
        if file.base_id is None:
            self.link_data_file(self._head, file.path)
        elif file.base_id not in self._shared_bases:
            # A branch calls the table that it came from a base, by the path that the table had then.
            if not self.has(paths.data_file(file.path)):
                raise Conflict("The branch keeps data files outside the table, in a base that main does not have.")
            result.base_id = None
        return result

    def deletion_file(self, fragment: FragmentMetadata, new_id: int) -> DeletionFile | None:
        """Links the fragment's deletion file for main's fragment ``new_id``. None unless it is a plain file in the
        branch's own folder."""
        file = fragment.deletion_file
        if file is None or (file.base_id, file.inline, file.stored_path) != (None, None, None):
            return None
        own = DeletionFile(file.read_version, file.id, file.file_type, file.num_deleted_rows)
        self.link(self._head, str(file.path(fragment.id)), str(own.path(new_id)))
        return own

    def filler(self, schema: pa.Schema, rows: int) -> DataFile:
        """A data file of blank values, for a fragment whose rows are all deleted."""
        name = paths.new_data_file_name()
        blank = [
            pa.repeat(pa.scalar(blank_value(column.type), column.type), min(rows, _FILLER_ROWS)) for column in schema
        ]
        version = self._head.dataset.data_storage_version
        # Lance describes a file by the schema of the dataset in whose folder it lies.
        on_branch = NewFiles(self._head)
        place = on_branch.reserve(paths.data_file(name))
        try:
            with LanceFileWriter(
                place.lance_uri, schema, version=version, storage_options=place.storage_options
            ) as writer:
                for start in range(0, rows, _FILLER_ROWS):
                    writer.write_batch(pa.record_batch(blank, schema=schema)[: rows - start])
            return self.data_file(DataFile.create(self._head.dataset, name))
        finally:
            on_branch.remove()

    def bring_blobs(self, column: pa.Field, values: pa.Array) -> None:
        """Link the managed blobs that these descriptors name. Other kinds come with their data files."""
        managed = []
        for blob in descriptors.references(column, values):
            if blob.kind == Kind.MANAGED and not blob.base_id:
                managed.append(unquote(blob.uri))
            elif (blob.kind > Kind.EXTERNAL or blob.base_id) and blob.base_id not in self._shared_bases:
                raise Conflict(
                    f"On the branch, the column {column.name!r} refers to blobs through a base that main does not "
                    "have. Compacting a branch does that to managed blobs."
                )
        self.link_all(self._head, managed, if_there=True)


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
