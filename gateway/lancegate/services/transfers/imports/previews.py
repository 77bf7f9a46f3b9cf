"""What an import would make of the start of its files."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from lancegate.core.arrow.columns import contains_blob, is_binary
from lancegate.core.arrow.type_names import import_type_name
from lancegate.core.errors import InvalidInput
from lancegate.services.transfers.imports import archives, readers
from lancegate.services.transfers.imports.chunks import CHUNK_BYTES, Chunk, File
from lancegate.services.transfers.imports.options import SKIP, ReadOptions
from lancegate.services.transfers.imports.plans import Planner

SHOWN_ROWS = 20
MAX_CHUNKS = 40
MAX_ROWS = 20_000


@dataclass(frozen=True)
class PreviewColumn:
    source: str  # its name in the files
    name: str | None = None  # in the table
    type: str | None = None


@dataclass(frozen=True)
class Preview:
    """With a ``problem``, it holds only the column names that were found, so that their types can be corrected."""

    columns: list[PreviewColumn]
    problem: InvalidInput | None = None
    rows: pa.Table | None = None  # without bytes
    count: int | None = None  # known when the files were read to their end
    separator: str | None = None
    notes: list[str] = field(default_factory=list)


def preview(files: Sequence[File], options: ReadOptions, target: pa.Schema | None) -> Preview:
    try:
        with archives.unpacked(files, options, sample=True) as unpacked:
            return _preview(unpacked.files, options, target, unpacked.is_complete)
    except InvalidInput as error:
        return Preview([], error)


def _preview(files: Sequence[File], options: ReadOptions, target: pa.Schema | None, has_all_files: bool) -> Preview:
    planner = Planner(options, target)
    chunks: list[Chunk] = []
    rows = size = 0
    is_complete = has_all_files
    try:
        for chunk in readers.read(files, options, planner.notes):
            chunks.append(chunk)
            planner.add(chunk)
            rows += len(chunk.positions)
            size += chunk.bytes_done if chunk.schema is not readers.FILES_SCHEMA else 0
            is_last = chunk.file is files[-1] and chunk.bytes_done == chunk.file.size and chunk.schema is None
            if not is_last and (len(chunks) >= MAX_CHUNKS or rows >= MAX_ROWS or size >= 2 * CHUNK_BYTES):
                is_complete = False
                break
        plan = planner.plan(saw_everything=is_complete)
        table = pa.Table.from_batches(plan.batches(chunks), plan.schema)
    except InvalidInput as error:
        names = dict.fromkeys(name for chunk in chunks for name in chunk.columns)
        return Preview([PreviewColumn(name) for name in names], error)
    columns = [
        PreviewColumn(source, name, SKIP if name is None else import_type_name(plan.schema.field(name)))
        for source, name in plan.names.items()
    ]
    shown = [each.name for each in plan.schema if not (contains_blob(each) or is_binary(each.type))]
    count = len(files) if chunks[0].schema is readers.FILES_SCHEMA and has_all_files else rows if is_complete else None
    separator = None if chunks[0].file.is_sheet else chunks[0].separator
    return Preview(columns, None, table.select(shown)[:SHOWN_ROWS], count, separator, plan.notes)
