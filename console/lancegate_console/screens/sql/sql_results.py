"""Runs a statement for a console page, and turns its result into cells."""

import time
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from django.http import HttpRequest

from lancegate.core.arrow.cells import json_values
from lancegate.core.arrow.columns import is_binary, is_vector
from lancegate.door.sql.sql_blobs import LINK, link_start
from lancegate.services.sql import running
from lancegate.services.sql.messages import Report, Request
from lancegate_console import grid

MAX_ROWS = 500
MAX_BYTES = 16 * 2**20
BYTES_SHOWN = 16
# Larger vector columns cannot be opened in full, since as text they take five times as many bytes.
MAX_OPENED_VECTOR_BYTES = 2**18


@dataclass(frozen=True)
class Shown:
    columns: list[grid.Column]
    rows: list[list[grid.Cell]]
    report: Report
    milliseconds: int


def run(request: HttpRequest, statement: Request, query_id: str | None = None) -> Shown:
    """Upkeep is not waited for: the page shows its job's progress."""
    started = time.monotonic()
    result = running.run(
        replace(statement, max_rows=MAX_ROWS, max_bytes=MAX_BYTES, links_blobs=True),
        query_id=query_id,
        has_left=running.hang_up_check(request.META),
        wait=lambda _: False,
    )
    milliseconds, table = round((time.monotonic() - started) * 1000), result.table()
    columns = [grid.describe_column(field) for field in table.schema]
    columns = [replace(c, type="blob") if f.type == LINK else c for c, f in zip(columns, table.schema, strict=True)]
    cells = [_cells(*each) for each in zip(columns, table.schema, table.columns, strict=True)]
    if result.report.operation == "EXPLAIN":
        cells[-1] = [grid.Cell(columns[-1], "plan", text) for text in table["plan"].to_pylist()]
    rows = [grid.with_file_names(row, "result", (), number) for number, row in enumerate(zip(*cells, strict=True), 1)]
    return Shown(columns, rows, result.report, milliseconds)


def _cells(column: grid.Column, field: pa.Field, values: pa.ChunkedArray) -> list[grid.Cell]:
    if is_binary(field.type):
        return [grid.value_cell(column, field, _bytes_text(value)) for value in values.to_pylist()]
    may_open = not is_vector(field.type) or values.nbytes <= MAX_OPENED_VECTOR_BYTES
    cells = ((_cell(column, field, value), value) for value in json_values(values))
    return [grid.openable(cell, field, value) if may_open else cell for cell, value in cells]


def _bytes_text(value: bytes | None) -> str | None:
    if not value:
        return None if value is None else ""
    return f"0x{value[:BYTES_SHOWN].hex()}" + (f"… ({len(value):,} bytes)" if len(value) > BYTES_SHOWN else "")


def _cell(column: grid.Column, field: pa.Field, value: Any) -> grid.Cell:
    # A query can build a value of this type too, so only a link to the blob gateway is drawn as one.
    if field.type == LINK and value is not None and (value["url"] or "").startswith(link_start()):
        return grid.Cell(column, "blob", url=value["url"], size=value["size"])
    return grid.value_cell(column, field, value)
