"""What a user may say about their files. Whatever they leave out is worked out, or asked for by name."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zoneinfo import available_timezones

from lancegate.core.arrow.type_names import parse_import_type
from lancegate.core.errors import InvalidInput

FORMATS = ("csv", "tsv", "jsonl", "parquet", "arrow", "xlsx", "files")
SKIP = "skip"  # in place of a type: leave the column out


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
                parse_import_type(name)
