"""Reads CSV and TSV files as text cells."""

import re
from collections import deque
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.services.transfers.imports import spellings
from lancegate.services.transfers.imports.chunks import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    Cells,
    Chunk,
    File,
    Text,
    lines_of,
    open_text,
    problem,
    shown,
)
from lancegate.services.transfers.imports.layouts import Layout, Quoted, Record, find_layout, records
from lancegate.services.transfers.imports.options import ReadOptions

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|(?:sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


def read(file: File, options: ReadOptions, notes: list[str], usual_separator: str) -> Iterator[Chunk]:
    layout = find_layout(file, options, usual_separator)
    notes += layout.notes
    with open_text(file, options.encoding) as stream:
        lines = lines_of(file, stream)
        rows = records(file, lines, layout.separator, options, max(layout.header_line - 1, 0))
        if layout.header_line:
            next(rows)
        held: list[Record] = []
        start = 0
        for record in _watching_for_totals(file, _checked(file, rows, layout, options), options):
            held.append(record)
            if len(held) % 64 == 0 and (len(held) >= CHUNK_ROWS or stream.buffer.tell() - start > CHUNK_BYTES):
                start = stream.buffer.tell()
                yield _chunk(file, held, layout, options, start)
                held = []
        yield _chunk(file, held, layout, options, file.size)


def _checked(file: File, rows: Iterator[Record], layout: Layout, options: ReadOptions) -> Iterator[Record]:
    width = max(layout.names) + 1
    unnamed = [index for index in range(width) if index not in layout.names]
    footer: deque[Record] = deque()
    for record in rows:
        if options.footer_rows:
            footer.append(record)
            if len(footer) <= options.footer_rows:
                continue
            record = footer.popleft()
        line, fields = record
        if len(fields) != width and (len(fields) < width or "".join(fields[width:]).strip()):
            found = f"{len(fields)} value{'s' * (len(fields) > 1)}"
            hint = "A value that holds the separator needs quotes." if len(fields) > width else "Is the row cut short?"
            raise problem(file, line, f"{found} where there are {width} columns, split at {layout.separator!r}. {hint}")
        for index in unnamed:
            if fields[index].strip():
                raise problem(file, line, f"{shown(fields[index])} is in column {index + 1}, which has no name.")
        yield record


def _watching_for_totals(file: File, rows: Iterator[Record], options: ReadOptions) -> Iterator[Record]:
    record = None
    for record in rows:
        yield record
    if record is not None and options.footer_rows is None:
        label, *others = list(filter(None, map(str.strip, record[1]))) or [""]
        if _TOTAL.fullmatch(label) and others and all(map(spellings.is_value, others)):
            message = "this looks like a row of totals. Set footer_rows to 1 to leave it out, or to 0 to keep it."
            raise problem(file, record[0], message, "footer_rows")


def _chunk(file: File, held: list[Record], layout: Layout, options: ReadOptions, bytes_done: int) -> Chunk:
    columns: dict[str, Cells] = {}
    for index, name in layout.names.items():
        cells = [fields[index] for _, fields in held]
        written = pa.array(cells, pa.string())
        values = pc.utf8_trim_whitespace(written) if options.trim else written
        values = pc.if_else(pc.equal(values, ""), None, values)
        if Quoted in map(type, cells):
            values = pc.if_else(pa.array([type(cell) is Quoted for cell in cells]), written, values)
        columns[name] = Text(values)
    return Chunk(file, columns, [line for line, _ in held], bytes_done, separator=layout.separator)
