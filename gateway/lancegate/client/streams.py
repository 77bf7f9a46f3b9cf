"""Arrow streams over HTTP: out of a reply a batch at a time, and out of whatever holds rows into a file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import IO, Any

import httpx
import pyarrow as pa

from lancegate.client import direct
from lancegate.client.errors import Unreachable

ARROW_STREAM = "application/vnd.apache.arrow.stream"
BATCH_BYTES = 16 * 2**20

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class _Body:
    """A reply's body as a file for Arrow, which on its own would not notice a stream cut off between two batches."""

    closed = False

    def __init__(self, reply: httpx.Response) -> None:
        self._chunks, self._held = reply.iter_bytes(), memoryview(b"")
        self.readinto: Callable[[memoryview], int] = (
            reply.stream.readinto if isinstance(reply.stream, direct.Body) else self._copy_into
        )

    def read(self, size: int) -> pa.Buffer:
        buffer = pa.allocate_buffer(size)
        rest = memoryview(buffer).cast("B") if size else memoryview(b"")
        while rest:
            if not (count := self.readinto(rest)):
                raise EOFError("the reply was cut short")
            rest = rest[count:]
        return buffer

    def _copy_into(self, buffer: memoryview) -> int:
        held = self._held or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(held))
        buffer[:count], self._held = held[:count], held[count:]
        return count


def batches_of(reply: httpx.Response) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The reply's schema and batches. This call or the iterator raises EOFError if the stream is incomplete."""
    body = _Body(reply)

    def read() -> Iterator[Any]:
        try:
            stream = pa.ipc.open_stream(body)
            yield stream.schema
            yield from stream
        except (pa.ArrowInvalid, OSError) as error:
            raise EOFError(f"the reply is not a whole Arrow stream ({error})") from error
        body.readinto(memoryview(bytearray(1)))  # read to the end, or the connection cannot be reused

    items = read()
    return next(items), items


def table_of(reply: httpx.Response) -> pa.Table:
    schema, batches = batches_of(reply)
    return pa.Table.from_batches(list(batches), schema)


def reader_of(reply: httpx.Response) -> pa.RecordBatchReader:
    """A reader of the reply's batches, which closes the reply when it is exhausted or garbage-collected."""

    def read() -> Iterator[Any]:
        with closing(reply):
            try:
                schema, batches = batches_of(reply)
                yield schema
                yield from batches
            except (httpx.TransportError, EOFError) as error:
                raise Unreachable(f"The result stopped before its end: {error}") from error

    items = read()
    return pa.RecordBatchReader.from_batches(next(items), items)


def write_rows(data: Any, file: IO[bytes]) -> None:
    """Write ``data`` as an Arrow stream, in batches small enough for the server to hold one at a time."""
    rows = _reader(data)
    # View types are cast away, since each slice of one would be written with all of its array's bytes.
    fields = [each.with_type(_WITHOUT_VIEWS.get(each.type, each.type)) for each in rows.schema]
    schema = pa.schema(fields, {key: text for key, text in (rows.schema.metadata or {}).items() if key != b"pandas"})
    with pa.ipc.new_stream(file, schema) as writer:
        for given in rows:
            batch = given if given.schema.equals(schema) else given.cast(schema)
            step = max(len(batch) * BATCH_BYTES // max(batch.nbytes, 1), 1)
            for start in range(0, len(batch), step):
                writer.write_batch(batch.slice(start, step))


def _reader(data: Any) -> pa.RecordBatchReader:
    if hasattr(getattr(data, "index", None), "names") and hasattr(data, "columns"):  # a frame of pandas
        data = pa.Table.from_pandas(data, preserve_index=all(data.index.names))
    elif isinstance(data, Mapping):
        data = pa.table(dict(data))
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = pa.Table.from_struct_array(pa.array(data))  # from_pylist would keep only the first row's keys
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(
            f"Cannot write a {type(data).__name__}. Give a data frame, an Arrow table or reader, "
            "a mapping of columns, or a list of one or more rows as mappings."
        )
    return data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
