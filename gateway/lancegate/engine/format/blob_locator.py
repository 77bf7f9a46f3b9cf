"""Maps the descriptors that a scan returns to files and offsets, so that a blob can be read without Lance."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

from lancegate.core.errors import Forbidden
from lancegate.engine.blobs.blob_objects import ObjectSpan
from lancegate.engine.blobs.blob_sources import FileSpan, InMemory, Source, ThroughLance, local_path, vetted_file
from lancegate.engine.failures import translated
from lancegate.engine.format import paths
from lancegate.engine.format.descriptors import Kind
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import from_lance, is_s3

# Lance escapes other characters in a data file's name. Taken as it stands, such a name could lead to another table.
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class DataFile(NamedTuple):
    path: str
    base_id: int | None


class Locator:
    """Finds the blobs of one column of one version."""

    def __init__(self, snapshot: Snapshot, column: str, external_bases: Sequence[str]) -> None:
        self._snapshot, self._column, self._external_bases = snapshot, column, external_bases
        self._files: dict[int, DataFile | None] = {}
        self._access = snapshot.location.s3
        self._found: set[str] = set()
        self._places: dict[tuple[object, ...], tuple[str, str]] = {}  # cached, for files that hold many blobs

    def locate(self, address: int, cell: dict[str, Any] | bytes | None) -> Source | None:
        """The source of the cell that a scan gave for this row address. None for a null."""
        if cell is None:
            return None
        if isinstance(cell, bytes):
            return InMemory(cell, hashlib.sha256(cell).hexdigest())
        kind, start, size = cell.get("kind", Kind.INLINE), cell["position"], cell["size"]
        if kind == Kind.EXTERNAL:
            return vetted_file(self._external_uri(cell), start, size, self._external_bases, self._access)
        if not size:
            return None if "kind" not in cell and self._is_null(address) else InMemory(b"")
        if kind == Kind.MANAGED and ".." in unquote(cell["blob_uri"]).split("/"):
            raise Forbidden("This blob points outside its table.")
        shared = address >> 32, kind, cell.get("blob_id"), cell.get("blob_uri")
        if (place := self._places.get(shared)) is None and (file := self._data_file(address >> 32)) is not None:
            place = self._place(kind, cell, file)
            if place and kind in (Kind.INLINE, Kind.PACKED):
                self._places[shared] = place
        if place:
            folder, name = place
            if self._access is not None and is_s3(folder):
                return ObjectSpan(f"{folder}/{name}", self._access, start, size, f"{name}:{start}:{size}")
            return FileSpan(f"{folder}/{name}", start, size, f"{name}:{start}:{size}")
        identity = f"{self._snapshot.manifests}:{self._column}:{address}"
        return ThroughLance(self._snapshot.dataset, self._column, address, size, identity)

    def _place(self, kind: int, cell: dict[str, Any], file: DataFile) -> tuple[str, str] | None:
        """The folder and file that hold the bytes, or None rather than a guess."""
        root = self._snapshot.root if file.base_id is None else self._table_root(file.base_id)
        if root is None or not _PLAIN_NAME.fullmatch(file.path):
            return None
        if kind == Kind.INLINE:
            name = paths.data_file(file.path)
        elif kind in (Kind.PACKED, Kind.DEDICATED):
            name = paths.blob_file(paths.data_file(file.path), cell["blob_id"])
        elif kind == Kind.MANAGED and cell["blob_id"] == 0 and file.base_id is None:
            name = cell["blob_uri"]
        else:
            return None
        return (root, name) if self._is_there(f"{root}/{name}", kind) else None

    def _is_there(self, uri: str, kind: int) -> bool:
        # A data file's name comes from the manifest. Only names that we derive are worth checking on a store.
        if uri in self._found or (kind == Kind.INLINE and is_s3(uri)):
            return True
        if is_there := self._snapshot.location.at(uri).files.facts("") is not None:
            self._found.add(uri)
        return is_there

    def _table_root(self, base_id: int) -> str | None:
        """The root of a base table, whose files a branch or a clone keeps using. None if we cannot reach it."""
        base = self._bases.get(base_id)
        root = from_lance(base.path) if base is not None and base.is_dataset_root else None
        return None if root and is_s3(root) and self._access is None else root

    def _external_uri(self, cell: dict[str, Any]) -> str:
        if not cell["blob_id"]:
            return str(cell["blob_uri"])
        base = self._bases.get(cell["blob_id"])
        if base is not None and is_s3(base.path):
            return f"{base.path.rstrip('/')}/{cell['blob_uri']}"
        folder = local_path(base.path) if base is not None else None
        return f"{folder}/{unquote(cell['blob_uri'])}" if folder else ""

    @cached_property
    def _bases(self) -> dict[int, Any]:
        return dict(self._snapshot.dataset.base_paths())

    def _data_file(self, fragment_id: int) -> DataFile | None:
        if fragment_id not in self._files:
            dataset = self._snapshot.dataset
            field, fragment = dataset.lance_schema.field(self._column), dataset.get_fragment(fragment_id)
            found = None
            if field is not None and fragment is not None and not (metadata := fragment.metadata).overlays:
                holding = (file for file in metadata.files if field.id() in file.fields)
                found = next((DataFile(file.path, file.base_id) for file in holding), None)
            self._files[fragment_id] = found
        return self._files[fragment_id]

    def _is_null(self, address: int) -> bool:
        """Legacy descriptors do not tell a null from an empty blob."""
        with translated():
            return self._snapshot.dataset.take_blobs(self._column, addresses=[address])[0] is None
