"""Reads JSON Lines, and a file that is one array of objects."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from lancegate.core.errors import InvalidInput
from lancegate.services.transfers.imports import spellings
from lancegate.services.transfers.imports.chunks import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    MAX_COLUMNS,
    MAX_LINE,
    Cells,
    Chunk,
    File,
    Text,
    lines_of,
    open_text,
    problem,
    shown,
)
from lancegate.services.transfers.imports.options import ReadOptions

Record = tuple[int, Any]

_LONG = re.compile("[0-9.]{17}")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def read(file: File, options: ReadOptions) -> Iterator[Chunk]:
    with open_text(file, options.encoding) as stream:
        lines = ((number, line) for number, line in enumerate(lines_of(file, stream), 1) if line.strip())
        first = next(lines, None)
        if first is None:
            raise InvalidInput(f"{file.name} is empty.")
        records: Iterable[Record]
        if first[1].lstrip().startswith("["):
            unit, records = "item", _items(file, first, lines)
        else:
            unit, records = "line", ((number, _parse(file, number, line)) for number, line in chain([first], lines))
        held: list[Record] = []
        start = 0
        for position, record in records:
            if not isinstance(record, dict):
                raise InvalidInput(f"{file.name}, {unit} {position}: a row must be an object, not {shown(record)}.")
            held.append((position, record))
            if len(held) >= CHUNK_ROWS or stream.buffer.tell() - start > CHUNK_BYTES:
                start = stream.buffer.tell()
                yield chunk_of(file, held, start, unit)
                held = []
        yield chunk_of(file, held, file.size, unit)


def _items(file: File, first: tuple[int, str], rest: Iterator[tuple[int, str]]) -> Iterable[Record]:
    if file.size > MAX_LINE:
        raise InvalidInput(f"{file.name} is one JSON array of over {MAX_LINE:,} bytes. Save it with one object a line.")
    parts, previous = [first[1]], first[0]
    for number, line in rest:
        parts.append("\n" * (number - previous - 1) + line)  # so that a fault is reported on its own line
        previous = number
    return enumerate(_parse(file, first[0], "".join(parts)), 1)


def _parse(file: File, line: int, text: str) -> Any:
    try:
        value = _decoder.decode(text.rstrip())
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
        _keep_digits(value, text)
    except json.JSONDecodeError as error:
        message = f"this is not valid JSON, with one object a line ({error.msg}: character {error.colno})."
        raise problem(file, line + error.lineno - 1, message) from error
    except UnicodeEncodeError as error:
        raise problem(file, line, "a string holds an unpaired surrogate.") from error
    except RecursionError as error:
        raise problem(file, line, "the value is nested too deeply.") from error
    except ValueError as error:
        raise problem(file, line, f"{error}.") from error
    return value


def _keep_digits(value: Any, text: str) -> None:
    """Put back the numbers that parsing has rounded. Those inside arrays and objects stay floats."""
    rows = value if isinstance(value, list) else [value]
    if not any(isinstance(row, dict) and float in map(type, row.values()) for row in rows) or not _LONG.search(text):
        return
    written = json.loads(text, parse_float=str)
    for row, as_written in zip(rows, written if isinstance(written, list) else [written], strict=True):
        for key, number in row.items() if isinstance(row, dict) else ():
            if type(number) is float and math.isfinite(number) and not spellings.fits_a_float(as_written[key]):
                row[key] = _Digits(as_written[key])


class _Digits(str):
    """A number that no float holds."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(
            f"the key {shown(next(a for a, b in zip(names, [*found, None], strict=False) if a != b))} repeats"
        )
    return found


_decoder = json.JSONDecoder(object_pairs_hook=_object)


def chunk_of(file: File, held: list[Record], bytes_done: int, unit: str) -> Chunk:
    names = dict.fromkeys(name for _, record in held for name in record)
    if len(names) > MAX_COLUMNS:
        raise InvalidInput(f"{file.name} has over {MAX_COLUMNS:,} different keys, and each would be a column.")
    columns = {name: _cells([record.get(name) for _, record in held]) for name in names}
    return Chunk(file, columns, [position for position, _ in held], bytes_done, unit)


def _cells(values: list[Any]) -> Cells:
    """Single values become text, so that they are typed by the same rules as a CSV file's."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds & {list, dict}:
        return values
    if kinds <= {str}:
        return Text(pa.array(values, pa.string()), quoted=True)
    texts = [None if value is None else str(value).lower() if type(value) is bool else str(value) for value in values]
    return Text(pa.array(texts, pa.string()))
