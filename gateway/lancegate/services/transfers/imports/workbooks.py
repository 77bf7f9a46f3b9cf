"""Saves a sheet of an Excel workbook as CSV, so that its title, header and types are found by the same rules."""

import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import IO, Any

from django.conf import settings

from lancegate.core.errors import InvalidInput, TooLarge

SAMPLE_ROWS = 2000
# The sheets are streamed. The shared text and the styles are held in memory, at several times their size.
MAX_HELD_BYTES = 256 * 2**20


def csv_lines(name: str, source: IO[bytes], sheet: str | None, scratch: Path, sample: bool) -> Iterator[bytes]:
    """A sheet does not reliably say how wide it is, so its rows are set aside until the widest is known."""
    _check_size(name, source)
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=scratch) as aside:
        width = size = 0
        for row in islice(_rows(name, source, sheet), SAMPLE_ROWS if sample else None):
            cells = list(map(_spelled, row))
            while cells and not cells[-1]:
                cells.pop()
            width = max(width, len(cells))
            _check_unpacked(name, size := size + aside.write(json.dumps(cells, ensure_ascii=False) + "\n"))
            yield b""  # lets the caller report progress, or stop
        aside.seek(0)
        for cells in map(json.loads, aside):
            yield (",".join(cells + [""] * (width - len(cells))) + "\n").encode()


def _check_size(name: str, source: IO[bytes]) -> None:
    with zipfile.ZipFile(source) as archive:
        parts = archive.infolist()
    _check_unpacked(name, sum(part.file_size for part in parts))
    if sum(part.file_size for part in parts if not part.filename.startswith("xl/worksheets/")) > MAX_HELD_BYTES:
        raise TooLarge(f"{name} holds over {MAX_HELD_BYTES} bytes of text, styles and pictures. Save it as CSV.")


def _check_unpacked(name: str, size: int) -> None:
    if size > (limit := settings.MAX_UNPACKED_BYTES):
        raise TooLarge(f"{name} unpacks to over {limit} bytes (LANCEGATE_MAX_UNPACKED_BYTES).")


def _rows(name: str, source: IO[bytes], wanted: str | None) -> Iterator[tuple[Any, ...]]:
    import openpyxl  # only here, as it takes long to load

    try:
        with closing(openpyxl.load_workbook(source, read_only=True, data_only=True, keep_links=False)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()
            yield from _chosen(name, workbook.worksheets, wanted).iter_rows(values_only=True)
    except InvalidInput:
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file
        raise InvalidInput(f"{name} cannot be read as an Excel workbook: {str(error)[:200]}", field="format") from error


def _chosen(name: str, sheets: list[Any], wanted: str | None) -> Any:
    if wanted is not None:
        matching = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
    else:
        matching = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _has_values(sheet)] or sheets[:1]
    if len(matching) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in sheets[:30])
        raise InvalidInput(f"{name} has the sheets {titles}. Set sheet to the one to import.", field="sheet")
    return matching[0]


def _has_values(sheet: Any) -> bool:
    return any(value is not None for row in sheet.iter_rows(values_only=True) for value in row)


def _spelled(value: object) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"'
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.isoformat() if isinstance(value, date | time) else str(value).replace(",", "")
