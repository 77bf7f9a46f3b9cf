"""Formats rows for a model: one JSON object per line, up to a size cap, with notes on whatever was left out."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import mcp_types as types
import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings

from lancegate.core.arrow.cells import json_values
from lancegate.core.arrow.columns import is_binary, is_list, is_vector, plain_type
from lancegate.core.caller import Caller
from lancegate.door.sql import sql_blobs
from lancegate.services.sql import messages, running
from lancegate.services.transfers import exports

Content = list[types.ContentBlock]

_READ_BYTES = 16 * 2**20  # the most to read of a result, much of which may be vectors or bytes that are never shown
_SHORTEST_CUT = 300
_LONGEST_NUMBERS = 32  # a longer list of floats is a vector, whatever its type


@dataclass(frozen=True)
class Agent:
    caller: Caller
    has_left: Callable[[], bool]

    def query(self, request: messages.Request) -> Content:
        """Run a statement that only reads."""
        request = replace(
            request, mode=messages.Mode.QUERY, max_rows=settings.MCP_ROWS, max_bytes=_READ_BYTES, links_blobs=True
        )
        result = running.run(request, has_left=self.has_left)
        notes = [f"Your key sees only part of {name}." for name in result.report.restricted]
        return rows_content(result.table(), notes, has_more=result.report.is_cut_short)


def text_content(text: str) -> Content:
    if len(text) > (limit := settings.MCP_CHARACTERS):
        text = f"{text[:limit]}\n[Cut at {limit} characters.]"
    return [types.TextContent(text=text)]


def fitting(lines: Iterable[str]) -> list[str]:
    """As many of the first lines as a reply holds, with room to spare for a note."""
    taken, room = [], settings.MCP_CHARACTERS * 0.9
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        taken.append(line)
    return taken


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def rows_content(rows: pa.Table, notes: Iterable[str] = (), *, has_more: bool = False) -> Content:
    rows = rows.rename_columns(exports.distinct_names(rows.column_names))
    vectors = [name for name in rows.column_names if _holds_vectors(rows[name])]
    columns = {field.name: _cells(field, rows[field.name]) for field in rows.schema if field.name not in vectors}
    longest = _longest_cell([len(as_json(cell)) for cells in columns.values() for cell in cells])
    records = [{name: _cut(cells[row], longest) for name, cells in columns.items()} for row in range(len(rows))]
    lines = fitting(map(as_json, records))
    notes = [f"{len(lines)} row{'s' * (len(lines) != 1)}.", *notes]
    if has_more or len(lines) < len(rows):
        notes.append("The reply is capped, and more rows were cut. Select fewer columns, aggregate, or use OFFSET.")
    if vectors:
        notes.append(f"Vectors are left out: {', '.join(vectors[:20])}.")
    if any(record[name] is not cells[row] for row, record in enumerate(records) for name, cells in columns.items()):
        notes.append("Long cells are cut. For more of one, ask sql for that row alone, or for a substr of the cell.")
    return text_content("\n".join([*lines, " ".join(notes)]))


def _holds_vectors(values: pa.ChunkedArray) -> bool:
    kind = plain_type(values.type)
    if is_vector(kind) or not is_list(kind):
        return is_vector(kind)
    if not pa.types.is_floating(kind.value_type):
        return is_vector(kind.value_type)
    return (pc.max(pc.list_value_length(values.cast(kind))).as_py() or 0) > _LONGEST_NUMBERS


def _cells(field: pa.Field, values: pa.ChunkedArray) -> list[Any]:
    if sql_blobs.form_of(field) == sql_blobs.LINKS:
        return [link and _blob(link) for link in values.to_pylist()]
    if is_binary(field.type):
        return [None if size is None else {"bytes": size} for size in pc.binary_length(values).to_pylist()]
    return json_values(values)


def _blob(link: dict[str, Any]) -> dict[str, Any]:
    return {"bytes": link["size"], "read_blob": dict(parse_qsl(urlsplit(link["url"]).query))}


def _longest_cell(lengths: list[int]) -> int:
    """The length to truncate cells to so that all fit. Short cells leave their unused share to the long ones."""
    room = settings.MCP_CHARACTERS * 3 // 5
    for taken, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - taken)):
            return max(share, _SHORTEST_CUT)
        room -= length
    return int(settings.MCP_CHARACTERS)


def _cut(cell: Any, longest: int) -> Any:
    if len(as_json(cell)) <= longest or (isinstance(cell, dict) and "read_blob" in cell):
        return cell
    text = cell if isinstance(cell, str) else as_json(cell)
    kept = text[: longest * len(text) // len(as_json(text))]
    return f"{kept}… [{len(text) - len(kept)} more characters]"
