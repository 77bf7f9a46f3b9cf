"""The rows of a write, as they are read from their sender."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from lancegate.core.arrow import conforming
from lancegate.core.arrow.conforming import VetReference
from lancegate.core.errors import InvalidInput


@dataclass(frozen=True)
class Batches:
    """Like a ``RecordBatchReader``, but an exception from the batches reaches the consumer unchanged."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        return cls(rows.schema, iter(rows.to_batches()))

    def read_all(self) -> pa.Table:
        return pa.Table.from_batches(self.batches, self.schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self.batches


def conformed(rows: pa.RecordBatchReader, schema: pa.Schema, vet: VetReference) -> Batches:
    typed = conforming.target_schema(rows.schema, schema)

    def batches() -> Iterator[pa.RecordBatch]:
        with _reading():
            for batch in rows:
                yield conforming.conformed(batch, typed, vet)

    return Batches(typed, batches())


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        raise InvalidInput(f"The Arrow stream is broken or cut off: {error}") from error


def validated(rows: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    with _reading():
        for batch in rows:
            batch.validate(full=True)
            yield batch


def in_memory_if_small(rows: pa.RecordBatchReader, most_bytes: int) -> pa.Table | pa.RecordBatchReader:
    """The rows as a table if they fit in ``most_bytes``, and otherwise a reader that still yields them all."""
    batches, size = [], 0
    with _reading():
        for batch in filter(len, rows):
            batches.append(batch)
            if (size := size + batch.nbytes) > most_bytes:
                return pa.RecordBatchReader.from_batches(rows.schema, itertools.chain(batches, rows))
    return pa.Table.from_batches(batches, rows.schema)


def overlaid(old: pa.Table, new: pa.Table | pa.RecordBatch) -> pa.Table:
    """The new columns, and those of the old ones that they do not replace."""
    rows = pa.table(new)
    for field in old.schema:
        if field.name not in new.schema.names:
            rows = rows.append_column(field, old[field.name])
    return rows
