"""What a version is made of. Data files are immutable and randomly named, so equal names mean equal values."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from lance.fragment import FragmentMetadata, LanceFragment

from lancegate.engine.failures import translated
from lancegate.engine.format import manifests
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.snapshots import Snapshot, once_per_snapshot

OFFSET_BITS = 32

Numbers: TypeAlias = npt.NDArray[np.uint64]
NO_ROWS: Numbers = np.empty(0, np.uint64)


class Contents(NamedTuple):
    """A fragment's state. It is equal in two versions only if a filter passes the same rows of the fragment in both."""

    columns: Hashable  # included because a rename changes what a filter means, but changes no file
    physical_rows: int | None
    size: int
    files: Hashable


def of(snapshot: Snapshot) -> list[FragmentMetadata]:
    return [fragment.metadata for fragment in snapshot.dataset.get_fragments()]


@once_per_snapshot
def contents(snapshot: Snapshot) -> dict[int, Contents]:
    fields = nested_fields(snapshot.dataset.lance_schema.fields())
    names = tuple((each.id(), each.name()) for each in fields), str(snapshot.schema.types)
    return {each.id: Contents(names, each.physical_rows, size(each), _files(each)) for each in of(snapshot)}


def _files(fragment: FragmentMetadata) -> Hashable:
    return tuple((file.path, *file.fields) for file in fragment.files), overlays(fragment), deletions(fragment)


def row_counts(snapshot: Snapshot) -> dict[int, int]:
    """The rows that are not deleted, by fragment, in the table's order."""
    with translated():
        return {each.fragment_id: each.count_rows() for each in snapshot.dataset.get_fragments()}


def scan_options(snapshot: Snapshot, fragment_ids: Iterable[int]) -> dict[str, Any]:
    """Options for ``scans.read`` that read only these fragments, with less read-ahead than Lance's default."""
    fragments = [LanceFragment(snapshot.dataset, number) for number in fragment_ids]
    return {"fragments": fragments, "io_buffer_size": 256 * 2**20, "fragment_readahead": 2, "batch_readahead": 4}


def places(fragment: FragmentMetadata) -> dict[int, str]:
    """The file that holds each field."""
    return {field: file.path for file in fragment.files for field in file.fields if field >= 0}


def paths(fragment: FragmentMetadata) -> set[str]:
    return {file.path for file in fragment.files}


def size(fragment: FragmentMetadata) -> int:
    """The bytes in the fragment's data files, without the blobs beside them. Old releases recorded no sizes."""
    return sum(file.file_size_bytes or 0 for file in fragment.files)


def overlays(fragment: FragmentMetadata) -> tuple[str, ...]:
    return tuple(overlay.data_file.path for overlay in fragment.overlays)


def deletions(fragment: FragmentMetadata) -> tuple[int, int, int] | None:
    """Identifies the deletion file. It is equal for two fragments with the same files and the same deleted rows."""
    file = fragment.deletion_file
    return None if file is None else (file.read_version, file.id, file.num_deleted_rows)


def live_rows(snapshot: Snapshot, fragment: FragmentMetadata) -> pa.Table:
    """The ids and addresses of the rows that are not deleted, in order. No data file is read."""
    with translated():
        return snapshot.dataset.scanner(
            columns=[],
            fragments=[LanceFragment(snapshot.dataset, fragment.id)],
            with_row_id=True,
            with_row_address=True,
            batch_size=2**18,
        ).to_table()


def offsets_of(addresses: pa.Array | pa.ChunkedArray) -> Numbers:
    return np.asarray(addresses, np.uint64) & np.uint64(2**OFFSET_BITS - 1)


def live_offsets(snapshot: Snapshot, fragment: FragmentMetadata | None) -> Numbers:
    if fragment is None:
        return NO_ROWS
    if fragment.deletion_file is None:
        return np.arange(fragment.physical_rows, dtype=np.uint64)
    return offsets_of(live_rows(snapshot, fragment)[ADDRESS])


def without(numbers: Numbers, others: Numbers) -> Numbers:
    return numbers[~np.isin(numbers, others)]


def is_among(values: npt.NDArray[Any], ordered: npt.NDArray[Any]) -> npt.NDArray[np.bool_]:
    """As ``np.isin``, but by binary search in a sorted array, for one that is searched many times."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return np.asarray(ordered[np.minimum(ordered.searchsorted(values), len(ordered) - 1)] == values)


def nested_fields(fields: Iterable[Any]) -> Iterator[Any]:
    """These fields of a Lance schema and all that lie inside them."""
    for field in fields:
        yield field
        yield from nested_fields(field.children())


def fields_by_id(snapshot: Snapshot) -> dict[int, pa.Field]:
    return {each.id(): each.to_arrow() for each in nested_fields(snapshot.dataset.lance_schema.fields())}


def next_fragment_id(snapshot: Snapshot) -> int:
    """An id above every fragment id ever used, because an index may still name a fragment that is long gone."""
    highest = manifests.max_fragment_id(snapshot.dataset)
    return max([highest, *(fragment.id for fragment in of(snapshot))]) + 1


def next_row_id(snapshot: Snapshot) -> int:
    """With stable row ids, the rows that this version or an earlier one made are those with a lower id."""
    return manifests.next_row_id(snapshot.dataset)
