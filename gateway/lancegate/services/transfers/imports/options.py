"""What a user may say about their files. Whatever they leave out is worked out, or asked for by name."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zoneinfo import available_timezones

import pyarrow as pa

from lancegate.core.errors import InvalidInput

FORMATS = ("csv", "tsv", "jsonl", "parquet", "arrow", "xlsx", "files")
SKIP = "skip"  # in place of a type: leave the column out
TYPES = {
    "string": pa.string(),
    "int64": pa.int64(),
    "int32": pa.int32(),
    "float64": pa.float64(),
    "float32": pa.float32(),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}

_VECTOR = re.compile(r"vector\(([1-9][0-9]{0,4})\)")
_DECIMAL = re.compile(r"decimal\(([0-9]{1,2}), ?([0-9]{1,2})\)")


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header_line: int | None = None  # 0 when there is no header
    footer_rows: int | None = None
    quotes: bool = True
    trim: bool = True
    decimal_mark: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    null_values: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError) as error:
            message = f"{self.encoding!r} is not an encoding. Examples are utf-8, utf-16, windows-1252 and shift_jis."
            raise InvalidInput(message, field="encoding") from error
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InvalidInput("The separator must be one character, or the word tab.", field="separator")
        if self.time_zone is not None and self.time_zone not in available_timezones():
            raise InvalidInput(f"{self.time_zone!r} is not a time zone, such as Europe/Paris.", field="time_zone")
        for name in self.types.values():
            if name != SKIP:
                parse_type(name)


def parse_type(name: str) -> pa.DataType:
    if name in TYPES:
        return TYPES[name]
    if vector := _VECTOR.fullmatch(name):
        return pa.list_(pa.float32(), int(vector[1]))
    if (decimal := _DECIMAL.fullmatch(name)) and max(int(decimal[2]), 1) <= int(decimal[1]) <= 38:
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    known = ", ".join([*TYPES, "decimal(DIGITS,SCALE)", "vector(SIZE)"])
    raise InvalidInput(f"{name!r} is not a type. Use {known} or {SKIP}.", field="types")


def spell_type(kind: pa.DataType) -> str:
    """The name that ``parse_type`` reads, or Arrow's own for a type that it does not offer."""
    if pa.types.is_fixed_size_list(kind) and pa.types.is_float32(kind.value_type):
        return f"vector({kind.list_size})"
    if pa.types.is_decimal128(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return next((name for name, each in TYPES.items() if each == kind), str(kind))
