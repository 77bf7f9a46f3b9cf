"""Rows that have to be read more than once, kept on disk instead of in memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

PREFIX = "body-"  # named spool files start with this, so that those of a killed process can be removed


@dataclass(frozen=True)
class Spool:
    schema: pa.Schema
    _file: pa.NativeFile
    _offsets: list[int]

    def batch(self, number: int) -> pa.RecordBatch:
        start, end = self._offsets[number : number + 2]
        return pa.ipc.open_stream(self._file.get_stream(start, end - start)).read_next_batch()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self.batch, range(len(self._offsets) - 1))


@contextmanager
def spooled(schema: pa.Schema, batches: Iterable[pa.RecordBatch], folder: Path) -> Iterator[Spool]:
    with tempfile.NamedTemporaryFile(prefix=PREFIX, dir=folder) as file:
        offsets = [0]
        with pa.OSFile(file.name, "wb") as sink:
            for batch in batches:
                # A stream for each batch, as Arrow's file format cannot hold a dictionary that changes.
                with pa.ipc.new_stream(sink, schema) as writer:
                    writer.write_batch(batch)
                offsets.append(sink.tell())
        with pa.OSFile(file.name) as source:
            yield Spool(schema, source, offsets)


def compacted(batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
    """A copy of some columns. Ones that were merely selected would keep the whole batch in memory."""
    return batch.select(names).take(pa.arange(0, len(batch)))
