"""Arrow columns of binaries from bytes that lie end to end, and streams that fetch such bytes as they send them."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

PIECE_BYTES = 2 * 2**20


def array(sizes: Sequence[int | None], data: pa.Buffer) -> pa.Array:
    """A binary array of the values that lie end to end in ``data``. A size of None means a null."""
    offsets = pa.array(accumulate((size or 0 for size in sizes), initial=0), pa.int64())
    buffers = [pa.array(sizes, pa.int64()).buffers()[0], offsets.buffers()[1], data]
    return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)


class Unread(NamedTuple):
    """A column whose bytes are fetched only as they are sent."""

    sizes: Sequence[int | None]
    pieces: Iterable[bytes]


def write_stream(schema: pa.Schema, batches: Iterable[Sequence[pa.Array | Unread]]) -> Iterator[bytes]:
    """An IPC stream of these batches of columns. It holds one piece of an ``Unread`` at a time."""
    small = bytearray()
    for part in _parts(schema, batches):
        is_large = len(part) >= PIECE_BYTES // 4
        if not is_large:
            small += memoryview(part)
        if len(small) >= (1 if is_large else PIECE_BYTES):
            yield bytes(small)
            small.clear()
        if is_large:  # slicing the whole of a bytes object does not copy it
            yield from (bytes(part[start : start + PIECE_BYTES]) for start in range(0, len(part), PIECE_BYTES))
    yield bytes(small)


class _Written(list[bytes | pa.Buffer]):
    """A file-like list that collects the buffers that Arrow writes, without copying them."""

    closed = False
    write = list.append


def _parts(schema: pa.Schema, batches: Iterable[Sequence[pa.Array | Unread]]) -> Iterator[bytes | pa.Buffer]:
    """The stream's parts. Arrow writes placeholder buffers, which are then swapped for the ``Unread`` bytes.

    The placeholders take no memory, as nothing reads them.
    """

    def as_array(column: pa.Array | Unread) -> pa.Array:
        if not isinstance(column, Unread):
            return column
        if not (size := sum(filter(None, column.sizes))):
            return array(column.sizes, pa.py_buffer(b""))
        blank = pa.py_buffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ))
        blanks[blank.address] = column.pieces
        return array(column.sizes, blank)

    blanks: dict[int, Iterable[bytes]] = {}
    writer = pa.ipc.new_stream(written := _Written(), schema)
    for columns in batches:
        writer.write_batch(pa.RecordBatch.from_arrays(list(map(as_array, columns)), schema=schema))
        runs = [blanks.pop(getattr(part, "address", 0), [part]) for part in written]
        written.clear()
        if blanks:
            raise RuntimeError("Arrow copied a blank buffer, which would be sent in place of the values.")
        for run in runs:
            yield from run
    writer.close()
    yield from written
