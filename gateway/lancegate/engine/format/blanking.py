"""Writes a data file anew with some cells blank. Every row keeps its place, and so its address and its id."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance.fragment import write_fragments

from lancegate.core.arrow.columns import (
    blank_value,
    changed_inside,
    child_fields,
    contains_blob,
    extension_name,
    is_binary,
    is_blob,
)
from lancegate.core.arrow.dictionaries import has_dictionary
from lancegate.core.arrow.spools import PREFIX
from lancegate.core.errors import TableUnreadable
from lancegate.engine import fragments
from lancegate.engine.failures import translated
from lancegate.engine.format import paths, stored_manifests
from lancegate.engine.format.descriptors import Kind
from lancegate.engine.format.histories import Version
from lancegate.engine.format.stored_manifests import NO_PARENT, TOMBSTONE
from lancegate.engine.storage.locations import Location
from lancegate.engine.writes import datasets

Spans = list[tuple[int, int]]  # each a start and a size
Use = tuple[Version, Any]  # a data file as one version lists it

MANAGED = "lance.blob.managed"  # in the metadata of a schema whose blobs may be of that kind

_ROWS, _BLOB_ROWS, _LEGACY_BLOB_ROWS = 1024, 256, 8
_PIECE = 8 * 2**20


def column_ids(version: Version, file: Any) -> set[int]:
    """The ids of the version's columns that it reads, wholly or in part, from the file."""
    return {each.id for each in _fields_in(version, file) if each.parent_id == NO_PARENT}


def _fields_in(version: Version, file: Any) -> list[Any]:
    """The version's fields in the file, with their parents and children. A file lists leaves, and perhaps their
    parents, but lists a blob or a packed struct without its children."""
    parents = {each.id: each.parent_id for each in version.header.fields}

    def above(number: int) -> Iterator[int]:
        while (number := parents[number]) != NO_PARENT:
            yield number

    listed = parents.keys() & set(file.fields)
    around = {outer for number in listed for outer in above(number)}
    inside = {number for number in parents if not (listed - around).isdisjoint(above(number))}
    return [each for each in version.header.fields if each.id in listed | around | inside]


def has_unused_columns(uses: Sequence[Use]) -> bool:
    """Whether the data file stores a column that all of these versions have dropped or replaced."""
    return len({number for version, file in uses for number in version.field_ids & set(file.fields)}) < len(
        uses[0][1].fields
    )


def entry_for(old: Any, new: Any, *, is_moved: bool) -> Any:
    """The manifest entry for the file that replaces ``old``. It exposes no column that ``old`` did not.

    With ``is_moved``, the replacement lies in the version's own folder and not in the old file's base.
    """
    entry, fields = stored_manifests.copy_of(new), set(old.fields)
    entry.fields[:] = [number if number in fields else TOMBSTONE for number in new.fields]
    if is_moved:
        entry.ClearField("base_id")
    elif old.HasField("base_id"):
        entry.base_id = old.base_id
    return entry


def rewrite(
    uses: Sequence[Use],
    rows: int,
    blank: Mapping[int, Collection[int]],
    places: Sequence[Location],
    spool_folder: Path,
    on_progress: Callable[[], None],
) -> Any:
    """Writes the new file under each of ``places``, with only the columns that ``uses`` read, and returns its entry.

    ``blank`` holds offsets for each column's id.
    """
    version, old = next((use for use in uses if use[0].line.root in places), uses[0])
    root, source = version.line.root, version.line.root.at(version.uri_of(old))
    blobs = _Blobs(source)
    with translated(TableUnreadable):
        dataset, ids = _alone(uses, version, old, rows)
        schema = pa.schema(map(_writable, dataset.schema), dataset.schema.metadata)
    offsets = [np.array(sorted(blank.get(number, ())), np.uint64) for number in ids]
    is_legacy = any(_is_legacy_blob(field) for field in schema)
    size = _LEGACY_BLOB_ROWS if is_legacy else _BLOB_ROWS if any(map(contains_blob, schema)) else _ROWS

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        with translated(TableUnreadable):
            handling: Any = "all_binary" if is_legacy else None
            for batch in dataset.scanner(batch_size=size, batch_readahead=4, blob_handling=handling).to_batches():
                on_progress()
                numbers, start = np.arange(start, start + len(batch), dtype=np.uint64), start + len(batch)
                columns = zip(schema, batch.columns, offsets, strict=True)
                blanked = [_blanked(f, values, fragments.is_among(numbers, own), blobs) for f, values, own in columns]
                yield pa.RecordBatch.from_arrays(blanked, schema=schema)

    with datasets.feeding(schema, batches()) as reader:
        options: Any = {"max_rows_per_file": 2**32 - 1, "max_bytes_per_file": 2**62, **datasets.blob_options(False)}
        (fragment,) = write_fragments(reader, dataset, data_storage_version=_format_of(old), **options)
    (file,) = fragment.files
    if fragment.physical_rows != rows:
        raise TableUnreadable("A data file does not hold as many rows as its manifest says.")
    name = paths.data_file(str(file.path))
    for place in places:
        blobs.copy_to(place, name, version.home_of(old), spool_folder)
        if place != root:
            place.files.copy(root.files.uri(name), name)
    if root not in places:
        root.files.delete(name)
    return stored_manifests.DataFile(
        path=str(file.path),
        fields=file.fields,
        columns=[number % 2**64 for number in file.column_indices],
        major=file.file_major_version,
        minor=file.file_minor_version,
        size=file.file_size_bytes or 0,
    )


def _format_of(file: Any) -> str:
    return f"{file.major}.{file.minor}" if file.major else "2.0" if file.minor > 2 else "0.1"


def _alone(uses: Sequence[Use], version: Version, old: Any, rows: int) -> tuple[lance.LanceDataset, list[int]]:
    """The file as a table of its own, with the ids of its columns. Each has the oldest name that it is known by."""
    fields: dict[int, Any] = {}
    entry = stored_manifests.copy_of(old)
    entry.fields[:] = [TOMBSTONE] * len(old.fields)
    for using, file in uses:
        for position, number in enumerate(file.fields):
            if number in using.field_ids:
                entry.fields[position] = number
        fields = {each.id: each for each in _fields_in(using, file)} | fields
    header, taken = stored_manifests.copy_of(version.header), set()
    header.ClearField("fields")
    header.reader_features &= ~stored_manifests.STABLE_ROW_IDS
    header.writer_features &= ~stored_manifests.STABLE_ROW_IDS

    def add(parent_id: int) -> None:
        for number in sorted(number for number in fields if fields[number].parent_id == parent_id):
            header.fields.append(fields[number])
            if (parent_id, fields[number].name) in taken:
                header.fields[-1].name += f"_{number}"
            taken.add((parent_id, fields[number].name))
            add(number)

    add(NO_PARENT)
    fragment = stored_manifests.Fragment(files=[entry], rows=rows).SerializeToString()
    ids = [each.id for each in header.fields if each.parent_id == NO_PARENT]
    return stored_manifests.opened(version.line.root, header, [fragment]), ids


def _is_legacy_blob(field: pa.Field) -> bool:
    return is_binary(field.type) if is_blob(field) else any(map(_is_legacy_blob, child_fields(field.type)))


def _has_descriptors(field: pa.Field) -> bool:
    return contains_blob(field) and not _is_legacy_blob(field)


def _writable(field: pa.Field) -> pa.Field:
    """Blobs are written as descriptors, so that those outside the data file need not pass through memory."""
    if not _has_descriptors(field):
        return field
    if is_blob(field):
        prepared = lance.BlobDescriptorArrayBuilder(field.name).field
        return pa.field(field.name, prepared.type, field.nullable, {**(field.metadata or {}), **prepared.metadata})
    return changed_inside(field, _writable)


def _blank_of(field: pa.Field) -> Any:
    """The value that overwrites an erased cell. It is not null, which some version of the column may not allow."""
    if is_blob(field):
        return b"" if is_binary(field.type) else {"kind": Kind.INLINE, "position": 0, "size": 0}
    if pa.types.is_struct(field.type):
        return {child.name: _blank_of(child) for child in field.type}
    if pa.types.is_null(field.type):
        return None
    return "{}" if extension_name(field).endswith(".json") else blank_value(field.type)


def _one_blank(field: pa.Field, kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, pa.array([_blank_of(field)], kind.storage_type))
    return pa.array([_blank_of(field)], kind)


def are_blank(field: pa.Field, values: pa.Array) -> list[bool]:
    """For each value as a scan gives it, whether it is null or what ``rewrite`` leaves."""
    if contains_blob(field):
        return [
            not any(cell["size"] or cell.get("blob_uri") for cell in cells(field, row)) for row in values.to_pylist()
        ]
    if has_dictionary(field.type):
        return [each in (None, _blank_of(field)) for each in values.to_pylist()]
    blank = _one_blank(field, values.type)[0]
    return [not each.is_valid or each.equals(blank) for each in values]


def cells(field: pa.Field, value: Any) -> list[dict[str, Any]]:
    """The descriptors of the blobs in one value."""
    found: list[dict[str, Any]] = []
    _mapped(field, value, found.append)
    return found


def _mapped(field: pa.Field, value: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    if value is None or not contains_blob(field):
        return value
    if is_blob(field):
        return change(value)
    if pa.types.is_struct(field.type):
        return {child.name: _mapped(child, value[child.name], change) for child in field.type}
    return [_mapped(field.type.value_field, each, change) for each in value]


def _blanked(field: pa.Field, values: pa.Array, is_blank: Any, blobs: "_Blobs") -> pa.Array:
    if _has_descriptors(field) or has_dictionary(field.type):  # rebuild a dictionary, or it would keep the value
        rows = [_blank_of(field) if goes else each for each, goes in zip(values.to_pylist(), is_blank, strict=True)]
        return pa.array(blobs.prepared(field, rows) if _has_descriptors(field) else rows, field.type)
    if not is_blank.any():
        return values
    both = pa.concat_arrays([values, _one_blank(field, values.type)])
    return both.take(np.where(is_blank, len(values), np.arange(len(values))))


class _Blobs:
    """The blobs of one data file. Those in files beside it keep their offsets and file numbers when copied."""

    def __init__(self, data_file: Location) -> None:
        self._file = data_file
        self._beside: dict[int, Spans] = defaultdict(list)
        self._managed: set[str] = set()

    def prepared(self, field: pa.Field, rows: list[Any]) -> list[Any]:
        inline = [cell for row in rows for cell in cells(field, row) if cell["kind"] == Kind.INLINE and cell["size"]]
        start = min((cell["position"] for cell in inline), default=0)
        end = max((cell["position"] + cell["size"] for cell in inline), default=0)
        is_dense = end - start <= 2 * sum(cell["size"] for cell in inline) + _PIECE
        content = self._file.files.read_range("", start, end - start) if inline and is_dense else None

        def read(position: int, size: int) -> bytes:
            if content is None and size:
                return self._file.files.read_range("", position, size)
            return (content or b"")[position - start : position - start + size]

        return [_mapped(field, row, partial(self._prepared, read)) for row in rows]

    def _prepared(self, read: Callable[[int, int], bytes], cell: dict[str, Any]) -> dict[str, Any]:
        kind, span = cell["kind"], (cell["position"], cell["size"])
        if kind == Kind.INLINE:
            return {"kind": int(kind), "data": read(*span)}
        prepared = {"kind": kind, "blob_id": cell["blob_id"], "position": span[0], "blob_size": span[1]}
        if kind in (Kind.PACKED, Kind.DEDICATED):
            self._beside[cell["blob_id"]].append(span)
            return prepared | ({"position": None} if kind == Kind.DEDICATED else {})
        if kind == Kind.MANAGED and not cell["blob_id"]:
            self._managed.add(cell["blob_uri"])
            prepared["blob_id"] = None
        return prepared | {"uri": cell["blob_uri"]}

    def copy_to(self, place: Location, name: str, home: str | None, spool_folder: Path) -> None:
        for number, spans in self._beside.items():
            source = self._file.at(paths.blob_file(self._file.uri, number))
            keep_only(spans, source, place, paths.blob_file(name, number), spool_folder)
        for path in self._managed:  # a clone that takes the file over needs these as well
            if home is not None and paths.is_inside(path) and place.files.facts(path) is None:
                keep_only(
                    [(0, _size(place.at(f"{home}/{path}")))], place.at(f"{home}/{path}"), place, path, spool_folder
                )


def _size(file: Location) -> int:
    if (facts := file.files.facts("")) is None:
        raise TableUnreadable("A file of blobs is missing.")
    return facts.size


def keep_only(
    spans: Iterable[tuple[int, int]], source: Location, place: Location, path: str, spool_folder: Path
) -> None:
    """Copy a file of blobs, with zeros outside these spans. The target may be the source."""
    joined: list[list[int]] = []
    for start, size in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], start + size)
        else:
            joined.append([start, start + size])
    if joined == [[0, _size(source)]]:
        if source.uri != place.files.uri(path):
            place.files.copy(source.uri, path)
        return
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=spool_folder) as folder:
        with (draft := Path(folder, "blobs")).open("wb") as file:
            for start, end in joined:
                file.seek(start)
                for position in range(start, end, _PIECE):
                    file.write(source.files.read_range("", position, min(_PIECE, end - position)))
        place.files.put_file(draft, path)
