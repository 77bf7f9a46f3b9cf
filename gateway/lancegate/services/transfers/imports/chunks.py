"""What every reader gives: pieces of a file, in which each row still knows where it came from."""

import io
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TextIO, TypeAlias

import pyarrow as pa

from lancegate.core.errors import InvalidInput

CHUNK_ROWS = 16_384
CHUNK_BYTES = 4 * 2**20
MAX_LINE = 16 * 2**20
MAX_COLUMNS = 4096


@dataclass(frozen=True)
class File:
    """``name`` is the user's, and is only ever shown. ``path`` is the server's own."""

    name: str
    path: Path
    size: int
    # Opens a file that is not on this machine.
    fetch: Callable[[], BinaryIO] | None = field(default=None, compare=False)
    is_sheet: bool = False  # whether it is a workbook's sheet, which the server has saved as CSV

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)

    def open(self) -> BinaryIO:
        return self.fetch() if self.fetch else self.path.open("rb")


@dataclass(frozen=True)
class Text:
    """Cells whose type is yet to be found. ``quoted`` says that the file itself marks them all as strings."""

    values: pa.Array
    quoted: bool = False


Cells: TypeAlias = Text | pa.Array | list[Any]  # a list holds JSON's arrays and objects


@dataclass(frozen=True)
class Chunk:
    file: File
    columns: dict[str, Cells]
    positions: Sequence[int]
    bytes_done: int
    unit: str = "line"
    separator: str | None = None
    schema: pa.Schema | None = None  # where the format has one

    def place(self, row: int) -> str:
        return f"{self.file.name}, {self.unit} {self.positions[row]}" if self.unit else self.file.name


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower().removeprefix(".")


def problem(file: File, line: int, message: str, field: str | None = None) -> InvalidInput:
    return InvalidInput(f"{file.name}, line {line}: {message}", field=field)


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}…"


def name_key(name: str) -> str:
    """A column name, normalized so that differences of case, spacing and dots are ignored."""
    return "_".join(unicodedata.normalize("NFC", name).casefold().replace(".", " ").split())


def open_text(file: File, encoding: str) -> TextIO:
    return io.TextIOWrapper(file.open(), encoding=encoding, newline="")


def lines_of(file: File, stream: TextIO) -> Iterator[str]:
    number = 0
    try:
        while line := stream.readline(MAX_LINE):
            number += 1
            if len(line) == MAX_LINE:
                raise problem(file, number, f"the line is over {MAX_LINE:,} characters long.")
            yield line.removeprefix("\ufeff") if number == 1 else line
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # it failed in a block that starts after the lines already given
            number += error.object.count(b"\n", 0, error.start)
        message = f"this is not {stream.encoding} text. Set encoding to the file's own, such as windows-1252 or utf-16."
        raise problem(file, number + 1, message, "encoding") from error
