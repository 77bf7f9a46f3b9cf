"""Reduces rows to 128-bit digests, so that they can be matched by value whatever their types and sizes."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

DIGEST = "S16"
ROWS_IN_MEMORY = 250_000
MAX_PILES = 256

Digests: TypeAlias = npt.NDArray[np.bytes_]
Positions: TypeAlias = npt.NDArray[np.intp]
Records: TypeAlias = npt.NDArray[Any]

_BYTES = pa.large_binary()


def digests(columns: Sequence[pa.Array], count: int) -> Digests:
    """A digest for each of the ``count`` rows. Values are equal when their bits are, so NaN equals NaN."""
    rows = _joined([_encoded(column) for column in columns], count).to_pylist()
    return np.frombuffer(b"".join([hashlib.blake2b(row, digest_size=16).digest() for row in rows]), DIGEST)


def _joined(parts: list[pa.Array], count: int) -> pa.Array:
    nothing = pa.scalar(b"", _BYTES)
    return pc.binary_join_element_wise(*parts, nothing) if parts else pa.repeat(nothing, count)


def _encoded(values: pa.Array) -> pa.Array:
    """Each value as bytes that begin with their own length, so that joining them is never ambiguous."""
    raw = _raw(values)
    lengths = pc.binary_length(raw).cast(pa.large_string()).cast(_BYTES)
    return pc.binary_join_element_wise(lengths, raw, pa.scalar(b":", _BYTES)).fill_null(b"-")


def _raw(values: pa.Array) -> pa.Array:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return _raw(values.storage)
    if pa.types.is_dictionary(kind):
        return _raw(values.dictionary_decode())
    if pa.types.is_null(kind):
        return pa.nulls(len(values), _BYTES)
    if pa.types.is_boolean(kind):
        return _raw(values.cast(pa.uint8()))
    if pa.types.is_struct(kind):
        joined = _joined([_encoded(child) for child in values.flatten()], len(values))
        return pc.if_else(values.is_valid(), joined, pa.scalar(None, _BYTES))
    if pa.types.is_map(kind):
        return _raw(values.cast(pa.list_(kind.field(0))))
    if pa.types.is_nested(kind):
        return _raw_lists(values)
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return values.view(pa.binary(kind.byte_width)).cast(_BYTES)
    return values.cast(_BYTES)


def _raw_lists(values: pa.Array) -> pa.Array:
    items = values.flatten()
    ends = np.concatenate([[0], np.cumsum(pc.list_value_length(values).fill_null(0), dtype=np.int64)])
    if pa.types.is_floating(items.type):
        # Vectors are most of a table's bytes, and need no length for each number: the nulls are marked apart.
        numbers = np.where(items.is_valid(), items.to_numpy(zero_copy_only=False), 0) if items.null_count else items
        nulls = np.flatnonzero(items.is_null())
        holders = np.searchsorted(ends, nulls, side="right") - 1
        null_ends = np.searchsorted(nulls, ends)
        joined = _joined([_encoded(_runs(nulls - ends[holders], null_ends)), _runs(numbers, ends)], len(values))
    else:
        joined = pc.binary_join(pa.LargeListArray.from_arrays(ends, _encoded(items)), pa.scalar(b"", _BYTES))
    return pc.if_else(values.is_valid(), joined, pa.scalar(None, _BYTES))


def _runs(numbers: npt.ArrayLike, ends: npt.NDArray[np.int64]) -> pa.Array:
    """The bytes of the numbers between each end and the next."""
    data = np.ascontiguousarray(numbers)
    return pa.Array.from_buffers(_BYTES, len(ends) - 1, [None, pa.py_buffer(ends * data.itemsize), pa.py_buffer(data)])


def pair(left: Digests, right: Digests) -> tuple[Positions, Positions]:
    """Match equal digests one to one. Of several equal ones, the earliest are matched first."""
    left_order, right_order = np.argsort(left, kind="stable"), np.argsort(right, kind="stable")
    left, right = left[left_order], right[right_order]
    rank = np.arange(len(left)) - np.searchsorted(left, left)
    partner = np.searchsorted(right, left) + rank
    found = partner < np.searchsorted(right, left, side="right")
    return left_order[found], right_order[partner[found]]


class Piles(ExitStack):
    """Records on disk, hash-partitioned by a digest so that equal ones share a pile. They can be read once."""

    def __init__(self, rows: int, shape: np.dtype[Any], by: Callable[[Records], Digests], folder: str) -> None:
        super().__init__()
        count = min(max(math.ceil(rows / ROWS_IN_MEMORY), 1), MAX_PILES)
        self._files = [self.enter_context(SpooledTemporaryFile(2**18, dir=folder)) for _ in range(count)]  # noqa: SIM115
        self._shape, self._by, self._folder = shape, by, folder

    def add(self, records: Records, shifts: Positions | int = 0) -> None:
        """``shifts`` moves each record on by that many piles."""
        if not len(records):
            return
        # A digest may be two joined, and one may be a row id, of which only the first bytes vary.
        words = np.ascontiguousarray(self._by(records)).view(np.uint16).reshape(len(records), -1)
        piles = (words[:, 1].astype(np.intp) + words[:, -8] + shifts) % len(self._files)
        for pile in np.unique(piles):
            self._files[pile].write(records[piles == pile].tobytes())

    def matched(self, side: str) -> Iterator[tuple[Records, Records, Records, Records]]:
        """Match the records by digest, one to one. ``side`` names the boolean field that is true on the right side.

        Yields in parts the unmatched records of the left and of the right, and then the matched ones, in step.
        """
        for group in self._groups(side):
            left, right = group[~group[side]], group[group[side]]
            found, partners = pair(self._by(left), self._by(right))
            yield np.delete(left, found), np.delete(right, partners), left[found], right[partners]

    def _groups(self, side: str) -> Iterator[Records]:
        """Groups that fit in memory. For each digest, the nth record of one side is with the nth of the other.

        A pile that many equal records have made too large is split again, by how many equal ones came before each.
        """
        for file in self._files:
            rows = file.tell() // self._shape.itemsize
            if rows <= 2 * ROWS_IN_MEMORY:
                yield self._read_all(file)
            else:
                with Piles(rows, self._shape, self._by, self._folder) as smaller:
                    for records, earlier in self._ranked(file, side):
                        smaller.add(records, earlier)
                    yield from map(self._read_all, smaller._files)
            file.close()

    def count_repeated(self) -> int:
        """How many of the records have the same digest as another."""
        total = 0
        for file in self._files:
            distinct = self._distinct(file)
            counts = np.zeros(len(distinct), np.intp)
            for records in self._chunks(file):
                counts += np.bincount(np.searchsorted(distinct, self._by(records)), minlength=len(counts))
            total += int(counts[counts > 1].sum())
        return total

    def _read_all(self, file: IO[bytes]) -> Records:
        file.seek(0)
        return np.frombuffer(file.read(), self._shape)

    def _chunks(self, file: IO[bytes]) -> Iterator[Records]:
        file.seek(0)
        while data := file.read(ROWS_IN_MEMORY * self._shape.itemsize):
            yield np.frombuffer(data, self._shape)

    def _distinct(self, file: IO[bytes]) -> Digests:
        found = np.empty(0, DIGEST)
        for records in self._chunks(file):
            found = _sorted_once(np.concatenate([found, self._by(records)]))
        return found

    def _ranked(self, file: IO[bytes], side: str) -> Iterator[tuple[Records, Positions]]:
        distinct = self._distinct(file)
        seen = np.zeros(2 * len(distinct), np.intp)
        for records in self._chunks(file):
            kinds = 2 * np.searchsorted(distinct, self._by(records)) + records[side]
            order = np.argsort(kinds, kind="stable")
            kinds = kinds[order]
            yield records[order], seen[kinds] + np.arange(len(kinds)) - np.searchsorted(kinds, kinds)
            seen += np.bincount(kinds, minlength=len(seen))


def _sorted_once(values: Digests) -> Digests:
    values.sort()
    return values.compress(np.append(True, values[1:] != values[:-1]))


def count_repeated(rows: pa.RecordBatchReader, at_most: int, folder: str) -> int:
    """How many of the rows have the same values as another."""
    with Piles(at_most, np.dtype(DIGEST), lambda records: records, folder) as keys:
        for batch in rows:
            keys.add(digests(batch.columns, len(batch)))
        return keys.count_repeated()
