"""Writes rows as Parquet, CSV or JSON Lines, a piece at a time."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from lancegate.core.actions import Action
from lancegate.core.arrow.cells import json_rows, json_values
from lancegate.core.arrow.columns import is_binary, is_blob, is_text, plain_type
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.reads import scanning

MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "jsonl": "application/jsonl",
}
FORMATS = tuple(MEDIA_TYPES)

_PIECE_BYTES = 2**20
_ROW_GROUP_BYTES = 32 * 2**20
# Cells that a spreadsheet would run as formulas. Some skip leading spaces, and some accept full-width signs too.
_FORMULA = "^([\\t\\r\\n]|[\\s\\p{Z}]*[-=+@\uff1d\uff0b\uff0d\uff20])"


@dataclass(frozen=True)
class Export:
    filename: str
    media_type: str
    pieces: Iterator[bytes]


def export_table(
    caller: Caller,
    ref: TableRef,
    at: At,
    format: str,
    *,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    sort: str | None = None,
    descending: bool = False,
) -> Export:
    """A blob column gives each blob's size. Its bytes are for the blob gateway."""
    table = open_table(caller, ref, Action.SELECT, at, detail=f"export {format}")
    order = [scanning.Order(sort, not descending)] if sort else []
    rows = scanning.scan(table, columns=columns or None, where=where, order=order)
    blobs = {field.name for field in table.schema if is_blob(field)}
    return export_rows(_with_blob_sizes(rows, blobs), format, ref.name)


def export_rows(rows: pa.RecordBatchReader, format: str, name: str) -> Export:
    """``rows`` are already governed and audited. The first piece is made here, so that early errors can be answered."""
    if format not in FORMATS:
        raise InvalidInput(f"format must be one of {', '.join(FORMATS)}.", field="format")
    names = distinct_names(rows.schema.names)
    schema = pa.schema([field.with_name(name) for field, name in zip(rows.schema, names, strict=True)])
    write = {"csv": _csv, "parquet": _parquet, "jsonl": _json_lines}[format]
    pieces = write(schema, _slices(rows, schema))
    first = next(pieces, b"")

    def stream() -> Iterator[bytes]:
        with closing(rows):
            yield from chain([first], pieces)

    return Export(f"{name}.{format}", MEDIA_TYPES[format], stream())


def distinct_names(names: Sequence[str]) -> list[str]:
    """A join may give two columns one name, and in a JSON object the second would replace the first."""
    distinct: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        distinct.append(candidate)
    return distinct


def _with_blob_sizes(rows: pa.RecordBatchReader, blobs: set[str]) -> pa.RecordBatchReader:
    def size(cells: pa.Array) -> pa.Array:
        is_masked = not pa.types.is_struct(cells.type) or "size" not in cells.type.names
        return pa.nulls(len(cells), pa.uint64()) if is_masked else pc.struct_field(cells, "size")

    schema = pa.schema([pa.field(f"{f.name}_size", pa.uint64()) if f.name in blobs else f for f in rows.schema])
    batches = (
        pa.record_batch([size(batch[name]) if name in blobs else batch[name] for name in batch.schema.names], schema)
        for batch in rows
    )
    return pa.RecordBatchReader.from_batches(schema, batches)


def _slices(rows: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.Table]:
    for batch in rows:
        table = pa.Table.from_arrays(batch.columns, schema=schema)
        step = 1 + _PIECE_BYTES * len(table) // max(table.nbytes, 1)
        for start in range(0, len(table), step):
            yield table.slice(start, step)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _json_lines(schema: pa.Schema, tables: Iterator[pa.Table]) -> Iterator[bytes]:
    for table in tables:
        yield "".join(f"{_json(row)}\n" for row in json_rows(table)).encode()


def _inert(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _FORMULA, "'\\1")


def _csv_column(values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    kind = values.type
    checks: list[Callable[[pa.DataType], bool]] = [pa.types.is_integer, pa.types.is_float64, pa.types.is_boolean]
    if any(check(kind) for check in checks) or pa.types.is_float32(kind):
        return values
    if is_text(kind):
        return _inert(values.cast(pa.large_string()))
    cells = [cell if cell is None or isinstance(cell, str) else _json(cell) for cell in json_values(values)]
    texts = pa.array(cells, pa.large_string())
    return _inert(texts) if is_text(plain_type(kind)) or is_binary(plain_type(kind)) else texts


def _csv(schema: pa.Schema, tables: Iterator[pa.Table]) -> Iterator[bytes]:
    names = _inert(pa.array(schema.names, pa.string())).to_pylist()
    first = next(tables, None)
    for number, table in enumerate(chain([first if first is not None else schema.empty_table()], tables)):
        sink = io.BytesIO()
        options = pyarrow.csv.WriteOptions(include_header=number == 0)
        pyarrow.csv.write_csv(pa.table(list(map(_csv_column, table.columns)), names), sink, options)
        yield sink.getvalue()


class _Outbox(io.RawIOBase):
    """A file that hands on whatever was written since it was last asked."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(self._pieces[-1])

    def take(self) -> list[bytes]:
        pieces, self._pieces = self._pieces, []
        return pieces


def _parquet(schema: pa.Schema, tables: Iterator[pa.Table]) -> Iterator[bytes]:
    outbox = _Outbox()
    try:
        writer = pyarrow.parquet.ParquetWriter(outbox, schema, compression="zstd")
    except pa.ArrowException as error:
        raise InvalidInput(f"Parquet cannot hold one of these columns: {error}", field="format") from error
    group: list[pa.Table] = []
    size = 0
    with writer:
        for table in tables:
            group.append(table)
            if (size := size + table.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
                yield from outbox.take()
        if group:
            writer.write_table(pa.concat_tables(group))
    yield from outbox.take()
