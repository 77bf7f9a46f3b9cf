"""Arrow IPC in and out, a batch at a time."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from lancegate.core.arrow.dictionaries import has_dictionaries
from lancegate.core.errors import InvalidInput, TooLarge

STREAM = "application/vnd.apache.arrow.stream"
FILE = "application/vnd.apache.arrow.file"
MEDIA_TYPES = (STREAM, FILE)

PIECE_BYTES = 2**20
MAX_DEPTH = 64
MAX_UNIFIED_BYTES = 128 * 2**20
_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"
# Handing each compressed buffer to another thread costs more than unpacking it.
_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def read_stream(file: IO[bytes]) -> pa.RecordBatchReader:
    """Each batch is validated in full, since Lance trusts its offsets and would crash on false ones."""
    # Arrow itself takes a stream that stops between two batches for a whole one.
    file.seek(max(file.seek(0, io.SEEK_END) - len(_END_OF_STREAM), 0))
    if file.read() != _END_OF_STREAM:
        raise InvalidInput("The body is not a whole Arrow IPC stream: it lacks the end-of-stream marker.")
    file.seek(0)
    with _blaming_the_body():
        reader = pa.ipc.open_stream(file, options=_ON_THIS_THREAD)
        _check_fields(reader.schema, 1)

    def batches() -> Iterator[pa.RecordBatch]:
        with _blaming_the_body():
            for batch in reader:
                batch.validate(full=True)
                yield batch
        if file.read(1):
            raise InvalidInput("The body goes on after the end of its Arrow IPC stream.")

    return pa.RecordBatchReader.from_batches(reader.schema, batches())


def _check_fields(fields: Iterable[pa.Field], depth: int) -> None:
    """Arrow does not check that a name is UTF-8 until somebody reads it."""
    for field in fields:
        if "\0" in field.name or depth > MAX_DEPTH:
            raise ValueError(f"the field {field.name!r} holds a NUL, or is nested over {MAX_DEPTH} levels deep.")
        _check_fields(map(field.type.field, range(field.type.num_fields)), depth + 1)


@contextmanager
def _blaming_the_body() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, MemoryError) as error:
        raise InvalidInput(f"The body is not a valid Arrow IPC stream: {str(error)[:200]}") from error


class _Sink(io.RawIOBase):
    """Buffers what Arrow writes, so that the bytes are copied only once, when they are joined into a piece."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self.size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._parts.append(data)
        self.size += len(data)
        return len(data)

    def take(self) -> bytes:
        parts, self._parts, self.size = self._parts, [], 0
        return b"".join(parts)


def _with_one_dictionary_each(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Unify the dictionaries. Each fragment has its own, and Arrow's file format allows only one per column."""
    advice = f"Ask for {STREAM} in the Accept header, or for fewer rows."
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        if (size := size + batch.nbytes) > MAX_UNIFIED_BYTES:
            raise TooLarge(f"An Arrow file with dictionaries may hold at most {MAX_UNIFIED_BYTES} bytes. {advice}")
    try:
        return pa.Table.from_batches(batches, reader.schema).unify_dictionaries().to_reader()
    except pa.ArrowException as error:
        raise InvalidInput(f"The result's dictionaries cannot be merged for an Arrow file. {advice}") from error


def write_pieces(reader: pa.RecordBatchReader, media_type: str) -> Iterator[bytes]:
    """The IPC bytes. Every piece but the last holds at least ``PIECE_BYTES``. Batches are cut to that size."""
    if media_type == FILE and has_dictionaries(reader.schema):
        reader = _with_one_dictionary_each(reader)
    sink = _Sink()
    writer = (pa.ipc.new_stream if media_type == STREAM else pa.ipc.new_file)(sink, reader.schema)
    for batch in reader:
        rows_a_piece = max(batch.num_rows * PIECE_BYTES // max(batch.get_total_buffer_size(), 1), 1)
        for start in range(0, batch.num_rows, rows_a_piece):
            writer.write_batch(batch.slice(start, rows_a_piece))
            if sink.size >= PIECE_BYTES:
                yield sink.take()
    writer.close()
    yield sink.take()
