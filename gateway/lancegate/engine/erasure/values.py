"""What is being erased: the filter, and the values of the rows that it has found."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import contains_blob
from lancegate.core.redaction import ERASED
from lancegate.core.versions import Point
from lancegate.engine.reads import scratch
from lancegate.engine.storage.locations import Location

SHORTEST, LONGEST = 4, 1000  # bounds on the length of a text that is worth looking for
_SHORTEST_IN_BYTES = 6  # a shorter text turns up by chance in random bytes
_LONGEST_IN_BYTES = 100
_SHORTEST_TELLING = 8
_MOST_SOUGHT = 1000  # texts to look for inside other text. A whole cell is compared with every text
_PIECE = 8 * 2**20


@dataclass(frozen=True)
class Wanted:
    """A filter, with the columns that it and the primary key have in the version that it was written for."""

    filter: str
    schema: pa.Schema
    columns: list[str]
    key: list[str]
    point: Point
    tests_nulls: bool
    literals: list[str]

    def passing(self, given: dict[str, pa.Array], count: int, *, needs_all: bool = False) -> pa.Array | None:
        """Evaluate the filter on these columns. Returns None if it needs one that their version lacks.

        A test for nulls needs all its columns, as a row from before a column was added must not match ``IS NULL``.
        """
        absent = [name for name in self.columns if name not in given]
        if absent and (needs_all or self.tests_nulls or len(absent) == len(self.columns)):
            return None
        fields = [self.schema.field(name).with_nullable(True) for name in self.columns]
        columns = [cast_or_null(given.get(each.name, pa.nulls(count)), each.type) for each in fields]
        rows = pa.table(columns, schema=pa.schema(fields)) if fields else pa.table({"row": pa.arange(0, count)})
        return scratch.passing(rows, self.filter)


def cast_or_null(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast old values to the type that their column has now. A value that has no equal there becomes null."""
    try:
        return values if values.type == kind else values.cast(kind)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(values), kind)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        if len(values) == 1:
            return pa.nulls(1, kind)
        return pa.concat_arrays(
            [cast_or_null(half, kind) for half in (values[: len(values) // 2], values[len(values) // 2 :])]
        )


def as_words(texts: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    """A pattern that matches any of the texts, unless a letter or a digit adjoins it."""
    choice = "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![^\W_])(?:{choice})(?![^\W_])", flags)


def is_plain(column: pa.Field) -> bool:
    return not contains_blob(column) and not isinstance(column.type, pa.BaseExtensionType)


@dataclass
class Values:
    """The erased values. ``texts`` are those that no remaining row holds. ``keys`` are (column, blob key) pairs."""

    texts: list[str] = field(default_factory=list)  # the filter's own come first
    keys: set[tuple[str, str]] = field(default_factory=set)

    def add(self, texts: Iterable[str]) -> None:
        self.texts = list(dict.fromkeys([*self.texts, *texts]))
        for name in ("_whole", "_words", "_bytes", "array"):
            vars(self).pop(name, None)

    @cached_property
    def array(self) -> pa.Array:
        return pa.array(self.texts, pa.large_string())

    @cached_property
    def _whole(self) -> frozenset[str]:
        return frozenset(self.texts)

    @cached_property
    def _words(self) -> re.Pattern[str]:
        return as_words({each for text in self.texts[:_MOST_SOUGHT] for each in (text, text.replace("'", "''"))})

    @property
    def telling(self) -> list[str]:
        """The texts that are unlikely to be part of another person's value, and short enough to search for at once."""
        return [text for text in self.texts if _SHORTEST_TELLING <= len(text) <= _LONGEST_IN_BYTES][:_MOST_SOUGHT]

    def scrub(self, value: Any) -> Any:
        """Replace each erased text in a string or a JSON value."""
        if isinstance(value, str):
            return ERASED if value in self._whole else self._words.sub(ERASED, value)
        if isinstance(value, dict):
            return {name: self.scrub(each) for name, each in value.items()}
        return list(map(self.scrub, value)) if isinstance(value, list) else value

    @cached_property
    def _bytes(self) -> str:
        sought = [text.encode() for text in self.texts if len(text) >= _SHORTEST_IN_BYTES][:_MOST_SOUGHT]
        return "|".join("".join(f"\\x{byte:02x}" for byte in each[:_LONGEST_IN_BYTES]) for each in sought)

    def are_in(self, content: bytes) -> bool:
        """Whether these bytes contain an erased text."""
        pattern = self._bytes
        return bool(pattern and pc.match_substring_regex(pa.array([content], pa.large_binary()), pattern)[0].as_py())

    def are_in_file(self, file: Location) -> bool:
        facts = file.files.facts("") if self._bytes else None
        starts = range(0, facts.size if facts else 0, _PIECE)
        return any(self.are_in(file.files.read_range("", start, _PIECE + _LONGEST_IN_BYTES)) for start in starts)
