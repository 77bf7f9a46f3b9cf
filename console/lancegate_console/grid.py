"""Turns Arrow rows into cells that a template can draw. Values stay exact, and no blob's bytes are read."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa
from django.urls import get_script_prefix

from lancegate.core.arrow.cells import json_values
from lancegate.core.arrow.columns import (
    holds_bytes,
    is_binary,
    is_blob,
    is_text,
    is_vector,
    plain_type,
    primary_key,
    type_name,
)
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads.scanning import ROW_ID
from lancegate.entrances.blobs.route import PATH
from lancegate_console.table_pages import pinned

GRID_TEXT_LENGTH = 200
FULL_TEXT_LENGTH = 100_000
SPARK_POINTS = 48
THUMBNAIL_PATH = "/admin/lance/thumbnail"
CONTEXT_BEFORE_MATCH = 20

_NEVER_CUT = 24  # this many characters fit in a cell, in any writing system
_LONGEST_NAME = 150  # of a blob's file name, which goes into a URL
_NAMING_COLUMNS = ("filename", "file_name", "name", "path", "title")
_FILE_ENDING = re.compile(r"\.[a-z][a-z0-9]{1,6}$", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    is_number: bool
    is_media: bool
    is_sortable: bool
    mask: str | None


@dataclass(frozen=True)
class Cell:
    """``kind`` picks how ``reads/cell.html`` draws it: text, number, special, nested, vector, blob or masked."""

    column: Column
    kind: str
    text: str = ""
    url: str = ""
    size: int | None = None
    points: str = ""
    pieces: Sequence[tuple[str, bool]] = ()  # the text in segments, each with whether it is highlighted
    whole: "Cell | None" = None  # the untruncated value, for grids whose rows cannot be opened
    file_name: str = ""  # the name to save a blob under. The browser adds the extension for its type

    @property
    def named_url(self) -> str:
        """The URL that shows the blob in the browser, which then saves it as ``file_name``."""
        return f"{self.url}&{urlencode({'save_as': self.file_name})}" if self.file_name else self.url

    @property
    def thumbnail(self) -> str:
        small = replace(self, file_name=_FILE_ENDING.sub("", self.file_name).replace(".", "_") + "-small")
        return small.named_url.replace(PATH, THUMBNAIL_PATH, 1)


@dataclass(frozen=True)
class Row:
    id: int
    cells: list[Cell]

    @property
    def media(self) -> Cell | None:
        return next((cell for cell in self.cells if cell.column.is_media), None)

    @property
    def captions(self) -> list[Cell]:
        """What a gallery card shows: text first."""
        plain = [cell for cell in self.cells if not cell.column.is_media and cell.kind in ("text", "number")]
        return sorted(plain, key=lambda cell: cell.kind != "text")[:3]


def is_drawn_unread(field: pa.Field) -> bool:
    """Whether the column is left out of the scan, which would load its bytes. Short fixed-size binaries are ids."""
    return is_binary(field.type) and not (pa.types.is_fixed_size_binary(field.type) and field.type.byte_width <= 64)


def describe_column(field: pa.Field, mask: str | None = None) -> Column:
    kind = plain_type(field.type)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    is_sortable = not (mask or pa.types.is_nested(kind) or holds_bytes(field))
    return Column(field.name, type_name(field), is_number, is_blob(field) or is_drawn_unread(field), is_sortable, mask)


def draw_rows(
    table: OpenTable,
    fields: Sequence[pa.Field],
    data: pa.Table,
    *,
    in_full: bool = False,
    highlights: Mapping[str, str] | None = None,
) -> list[Row]:
    """The rows as cells. ``highlights`` gives the words to highlight in each column.

    ``data`` holds the row ids, and every field except those for which ``is_drawn_unread`` is true.
    """
    ids = data[ROW_ID].to_pylist()
    drawn = []
    for field in fields:
        column = describe_column(field, table.masks.get(field.name))
        values = [{}] * len(ids) if is_drawn_unread(field) else json_values(data[field.name])
        if column.is_media and not column.mask:
            drawn.append([_blob_cell(table, column, row_id, value) for row_id, value in zip(ids, values, strict=True)])
        elif words := (highlights or {}).get(field.name):
            drawn.append([_highlighted(value_cell(column, field, value), value, words) for value in values])
        else:
            drawn.append([value_cell(column, field, value, in_full=in_full) for value in values])
    key = primary_key(table.schema)
    return [
        Row(row_id, with_file_names([cells[position] for cells in drawn], table.ref.name, key, row_id))
        for position, row_id in enumerate(ids)
    ]


def with_file_names(cells: Sequence[Cell], source: str, key: Sequence[str], number: int) -> list[Cell]:
    """Blobs are named by their row's name or title, or else by its key or its number."""
    if not (blobs := sum(cell.kind == "blob" for cell in cells)):
        return list(cells)
    texts = {cell.column.name.lower(): cell.text for cell in cells if cell.kind in ("text", "number")}
    keyed = "-".join(texts.get(name.lower(), "") for name in key or ["id"]).strip("-") or number
    stem = next((texts[name] for name in _NAMING_COLUMNS if name in texts), f"{source}-{keyed}").rpartition("/")[2]
    stem = stem[:_LONGEST_NAME].replace("\0", "_")
    stem = stem if blobs == 1 and _FILE_ENDING.search(stem) else stem.replace(".", "_")
    return [
        replace(cell, file_name=stem + f"-{cell.column.name}" * (blobs > 1)) if cell.kind == "blob" else cell
        for cell in cells
    ]


def openable(cell: Cell, field: pa.Field, value: Any) -> Cell:
    """The cell with its full value attached, if a grid might truncate it."""
    if cell.kind == "vector" or (
        cell.kind in ("text", "nested") and (len(cell.text) > _NEVER_CUT or "\n" in cell.text)
    ):
        return replace(cell, whole=value_cell(cell.column, field, value, in_full=True))
    return cell


def blob_url(table: OpenTable, column: str, row_id: int) -> str:
    query = {
        "table": str(table.ref),
        "column": column,
        "key_column": ROW_ID,
        "key_value": row_id,
        **pinned(table, exactly=True),
    }
    return f"{get_script_prefix().rstrip('/')}{PATH}?{urlencode(query)}"


def _blob_cell(table: OpenTable, column: Column, row_id: int, descriptor: dict[str, Any] | None) -> Cell:
    if descriptor is None:
        return Cell(column, "special", "null")
    return Cell(column, "blob", url=blob_url(table, column.name, row_id), size=descriptor.get("size") or None)


def value_cell(column: Column, field: pa.Field, value: Any, *, in_full: bool = False) -> Cell:
    """A cell for a value as ``json_values`` gives it."""
    if column.mask:
        return Cell(column, "masked", value if isinstance(value, str) else "masked")
    if value is None:
        return Cell(column, "special", "null")
    if value == "":
        return Cell(column, "special", "empty")
    if value in ("NaN", "Infinity", "-Infinity") and not is_text(plain_type(field.type)):
        return Cell(column, "special", value)
    if is_vector(field.type):
        return Cell(column, "vector", json.dumps(value) if in_full else "", size=len(value), points=_sparkline(value))
    if isinstance(value, str):
        kind, text = "number" if column.is_number else "text", value
    else:
        kind = "number" if column.is_number else "nested"
        text = json.dumps(value, ensure_ascii=False, indent=2 if in_full else None)
    limit = FULL_TEXT_LENGTH if in_full else GRID_TEXT_LENGTH
    return Cell(column, kind, text if len(text) <= limit else f"{text[:limit]}…")


def terms_pattern(words: str) -> re.Pattern[str] | None:
    """Finds the searched words and their longer forms, as its one group."""
    # Chinese, Japanese and Korean words are found inside others; those of other scripts only at a word's start.
    terms = [re.escape(w) if ord(w[0]) >= 0x2E80 else rf"\b{re.escape(w)}\w*" for w in re.findall(r"\w+", words)]
    return re.compile(f"({'|'.join(terms)})", re.IGNORECASE) if terms else None


def _highlighted(cell: Cell, value: Any, words: str) -> Cell:
    """Marks the searched words, and shows the part of a long text where the first one is."""
    pattern = terms_pattern(words)
    if not pattern or cell.kind != "text" or not (first := pattern.search(value)):
        return cell
    start = max(first.start() - CONTEXT_BEFORE_MATCH, 0) if first.end() > 2 * CONTEXT_BEFORE_MATCH else 0
    text = "…" * bool(start) + value[start : start + GRID_TEXT_LENGTH]
    return replace(cell, pieces=[(piece, bool(number % 2)) for number, piece in enumerate(pattern.split(text))])


def _sparkline(vector: list[Any]) -> str:
    """Points in a box of 100 by 20."""
    values = [value for value in vector[:: max(len(vector) // SPARK_POINTS, 1)] if isinstance(value, int | float)]
    if len(values) < 2:
        return ""
    low, spread = min(values), (max(values) - min(values)) or 1
    step = 100 / (len(values) - 1)
    return " ".join(f"{n * step:.1f},{19 - 18 * (value - low) / spread:.1f}" for n, value in enumerate(values))
