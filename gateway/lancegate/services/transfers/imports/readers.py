"""Chooses a reader by format, and holds those for the formats that bring their own types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lancegate.core import media_types
from lancegate.core.arrow.columns import blob_column
from lancegate.core.errors import InvalidInput
from lancegate.services.transfers.imports import delimited, json_lines
from lancegate.services.transfers.imports.chunks import CHUNK_BYTES, CHUNK_ROWS, Chunk, File, suffix_of
from lancegate.services.transfers.imports.options import FORMATS, ReadOptions

_BY_SUFFIX = {
    "csv": "csv",
    **dict.fromkeys(("tsv", "tab"), "tsv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
}
# These may well hold rows, so storing them as blobs unasked would be a misreading.
_MAY_HOLD_ROWS = {"", "txt", "dat", "xlsx", "xls", "ods", "gz", "bz2", "zst", "xz", "zip"}
_TEXT = ("csv", "tsv", "jsonl")
FILES_SCHEMA = pa.schema(
    [("name", pa.string()), ("type", pa.string()), ("size", pa.int64()), blob_column("blob", [])[0]]
)


def holds_rows(file: File) -> bool:
    return file.is_sheet or file.suffix in _BY_SUFFIX


def is_text(name: str, options: ReadOptions) -> bool:
    """Whether the file is in a line-based text format, whose start can be parsed without the rest."""
    suffix = suffix_of(name)
    return suffix != "json" and _BY_SUFFIX.get(suffix, suffix in ("", "txt", "dat") and options.format) in _TEXT


def formats_of(files: Sequence[File], options: ReadOptions) -> list[str]:
    if options.format:
        return [options.format] * len(files)
    formats = ["xlsx" if file.is_sheet else _BY_SUFFIX.get(file.suffix, "files") for file in files]
    if all(file.suffix in _MAY_HOLD_ROWS and not file.is_sheet for file in files):
        raise InvalidInput(
            f"The name {files[0].name} does not tell how to read it. Set format to one of {', '.join(FORMATS)}. "
            "Save a spreadsheet as .xlsx or CSV, and pack an archive as .zip, .tar, .gz, .zst or .bz2.",
            field="format",
        )
    if "files" in formats and len(set(formats)) > 1:
        rows = next(file for file, each in zip(files, formats, strict=True) if each != "files")
        raise InvalidInput(
            f"{rows.name} holds rows and {files[formats.index('files')].name} does not. Import them apart, "
            "or set format to files to store each as a blob.",
            field="format",
        )
    return formats


def read(files: Sequence[File], options: ReadOptions, notes: list[str]) -> Iterator[Chunk]:
    formats = formats_of(files, options)
    if formats[0] == "files":
        yield from _one_row_each(files)
        return
    for file, format in zip(files, formats, strict=True):
        if file.is_sheet:
            yield from delimited.read(file, replace(options, separator=",", encoding="utf-8", quotes=True), notes, ",")
        elif format in ("csv", "tsv"):
            yield from delimited.read(file, options, notes, "," if format == "csv" else "\t")
        elif format == "jsonl":
            yield from json_lines.read(file, options)
        else:
            yield from _typed(file, format)


def _typed(file: File, format: str) -> Iterator[Chunk]:
    first = 1
    try:
        with pa.PythonFile(file.open(), "r") if file.fetch else pa.OSFile(str(file.path)) as source:
            for batch, fraction in _parquet(file, source) if format == "parquet" else _arrow(source):
                batch.validate(full=True)  # a damaged file must not reach code that trusts its offsets
                if len(set(batch.schema.names)) < batch.num_columns:
                    raise InvalidInput(f"{file.name} has two columns of the same name.")
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                rows = range(first, first + len(batch))
                yield Chunk(file, columns, rows, int(fraction * file.size), "row", schema=batch.schema)
                first += len(batch)
    except (pa.ArrowException, OSError, MemoryError, OverflowError) as error:
        cause = str(error).replace(str(file.path), file.name).partition("\n")[0][:200] or "it is damaged."
        raise InvalidInput(f"{file.name} cannot be read as {format.title()}: {cause}", field="format") from error


def _parquet(file: File, source: pa.NativeFile) -> Iterator[tuple[pa.RecordBatch, float]]:
    in_unit = partial(pq.ParquetFile, source, buffer_size=2**20, pre_buffer=False)
    reader = _exact(file, in_unit(coerce_int96_timestamp_unit="us"), in_unit(coerce_int96_timestamp_unit="ns"))
    yield pa.RecordBatch.from_pylist([], reader.schema_arrow), 0
    total, done = reader.metadata.num_rows, 0
    size = sum(reader.metadata.row_group(index).total_byte_size for index in range(reader.num_row_groups))
    for batch in reader.iter_batches(min(CHUNK_ROWS, 1 + 4 * CHUNK_BYTES * total // max(size, 1))):
        done += len(batch)
        yield batch, done / max(total, 1)


def _exact(file: File, in_micro: pq.ParquetFile, in_nano: pq.ParquetFile) -> pq.ParquetFile:
    """Choose the reader whose unit keeps the file's INT96 times exact.

    Spark's and Hive's INT96 holds any year to the nanosecond. Arrow's nanoseconds wrap round after the year 2262.
    """
    columns = [column.path for column in in_micro.schema if column.physical_type == "INT96"]
    if not columns:
        return in_micro
    has_nanoseconds = is_far = False
    for batches in zip(*(each.iter_batches(columns=columns) for each in (in_micro, in_nano)), strict=True):
        for micro, nano in zip(*(_times(batch.to_struct_array()) for batch in batches), strict=True):
            has_nanoseconds |= bool(pc.not_equal(pc.multiply(micro, 1000), nano).true_count)  # both wrap alike
            is_far |= bool(pc.greater(pc.abs(micro), 2**63 // 1000).true_count)
    if has_nanoseconds and is_far:
        raise InvalidInput(f"{file.name} has both nanoseconds and years outside 1678 to 2261. No type holds both.")
    return in_nano if has_nanoseconds else in_micro


def _times(values: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_timestamp(values.type):
        yield values.cast(pa.int64())
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from _times(child)
    elif pa.types.is_nested(values.type):
        yield from _times(values.values)


def _arrow(source: pa.NativeFile) -> Iterator[tuple[pa.RecordBatch, float]]:
    is_file = source.read_at(6, 0) == b"ARROW1"
    source.seek(0)
    reader = pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)
    yield pa.RecordBatch.from_pylist([], reader.schema), 0
    if is_file:
        for index in range(reader.num_record_batches):
            yield reader.get_batch(index), (index + 1) / reader.num_record_batches
    else:
        for batch in reader:
            yield batch, source.tell() / source.size()


def _one_row_each(files: Sequence[File]) -> Iterator[Chunk]:
    """The blob cells point at the uploads, which Lance copies in without holding them in memory."""
    for file in files:
        with file.open() as stream:
            kind = media_types.media_type(stream.read(media_types.HEAD_LENGTH))
        row = {"name": file.name, "type": kind, "size": file.size, "blob": {"uri": file.path.as_uri()}}
        columns = {field.name: pa.array([row[field.name]], field.type) for field in FILES_SCHEMA}
        yield Chunk(file, columns, [1], file.size, "row", schema=FILES_SCHEMA)
