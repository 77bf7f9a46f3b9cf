"""Gathers what one column's cells could mean, over all files, before any of them is converted."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.errors import InvalidInput
from lancegate.services.transfers.imports import spellings
from lancegate.services.transfers.imports.chunks import Chunk, Text, shown
from lancegate.services.transfers.imports.conversion import (
    json_array,
    located,
    matches,
    plain_numbers,
    stated_values,
    without,
)
from lancegate.services.transfers.imports.options import ReadOptions

MARKS = (".", ",")
ORDERS = ("dmy", "mdy")
SMALLEST_VECTOR = 8

# Patterns that matter only among numbers, or only among dates, and are tried only where there are some.
_OF_NUMBERS = {
    "integer.": spellings.integer("."),
    "integer,": spellings.integer(","),
    "code": spellings.CODE,
    "long": spellings.LONG_INTEGER,
    "point": r".*\..*",
    "comma": ".*,.*",
}
_OF_DATES = {
    "time": spellings.HAS_TIME,
    "zone": spellings.HAS_ZONE,
    "nanoseconds": spellings.HAS_NANOSECONDS,
    "either order": spellings.DAY_OR_MONTH_FIRST,
}


@dataclass
class Digits:
    """What the numbers of a column need, under one reading of its decimal mark."""

    before_mark: int = 1
    after_mark: int = 0
    fit_a_float: bool = True
    fit_a_decimal: bool = True  # none has an exponent, or is NaN or infinite

    def add(self, plain: pa.Array) -> None:
        if self.fit_a_float:
            long = plain.filter(matches(plain, spellings.MANY_DIGITS))
            self.fit_a_float = all(map(spellings.fits_a_float, long.to_pylist()))
        parts = pc.extract_regex(plain, r"^-?(?P<before>[0-9]*)\.?(?P<after>[0-9]*)$")
        self.fit_a_decimal &= not parts.null_count
        before, after = (pc.max(pc.binary_length(part)).as_py() or 0 for part in parts.flatten())
        self.before_mark, self.after_mark = max(self.before_mark, before), max(self.after_mark, after)


class Survey:
    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self._options = name, options
        self.field: pa.Field | None = None  # what typed files and JSON's nested values say
        self.has_schema = False
        self.lengths: set[int] = set()  # the lengths of the column's list values
        self.separators: set[str | None] = set()
        self.all_quoted = True
        self.filled = 0
        self.not_available = 0
        self.overflows = False
        self.digits = {mark: Digits() for mark in MARKS}
        self.counts: Counter[str] = Counter()
        # By pattern, the place and the value of a cell to quote in a message.
        self.first_match: dict[str, str] = {}
        self.first_misfit: dict[str, str] = {}
        is_stated = options.date_order is not None
        self._readings = {
            "bool": spellings.BOOLEAN,
            **{mark: spellings.number(mark) for mark in MARKS},
            **{order: spellings.date(order, is_stated) for order in ORDERS},
            "vector": spellings.VECTOR,
            "nearly number": spellings.NEARLY_NUMBER,
            "nearly date": spellings.NEARLY_DATE,
        }

    def add(self, chunk: Chunk, name: str, *, needs_type: bool) -> None:
        cells = chunk.columns[name]
        if isinstance(cells, Text):
            self._add_text(chunk, cells.values, cells.quoted)
        elif isinstance(cells, list):
            if needs_type:
                self._add_nested(chunk, cells)
        elif chunk.schema is not None and needs_type:
            self.has_schema = True
            try:
                self.field = self._widened(chunk.schema.field(name))
            except pa.ArrowException as error:
                clash = f"{chunk.file.name}: the column {name!r} holds {cells.type}, unlike in an earlier file."
                raise InvalidInput(f"{clash} Choose a type for it.", field="types") from error
        elif pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
            self._add_text(chunk, cells.cast(pa.string()), True)

    def fits_all(self, reading: str) -> bool:
        return self.counts[reading] == self.filled

    def _widened(self, field: pa.Field) -> pa.Field:
        fields = [field.with_name(self.name), *([self.field] if self.field else [])]
        return pa.unify_schemas([pa.schema([each]) for each in fields], promote_options="permissive").field(0)

    def _add_nested(self, chunk: Chunk, values: list[Any]) -> None:
        def explain(row: int, _: Exception) -> InvalidInput:
            return InvalidInput(
                f"{chunk.place(row)}: {shown(values[row])} is of another kind than earlier values of {self.name!r}. "
                "Correct it, or choose the type string to keep the column as JSON text.",
                field="types",
            )

        self.field = located(values, lambda part: self._widened(pa.field(self.name, json_array(part).type)), explain)
        self.lengths.update(len(value) for value in values if isinstance(value, list))

    def _add_text(self, chunk: Chunk, texts: pa.Array, quoted: bool) -> None:
        texts = without(texts, self._options.null_values)
        values = stated_values(texts)
        filled = len(values) - values.null_count
        self.filled += filled
        self.not_available += values.null_count - texts.null_count - matches(texts, r"\s*").true_count
        if not filled:
            return
        self.all_quoted &= quoted
        self.separators.add(chunk.separator)
        found = {key: self._count(chunk, values, key, pattern) for key, pattern in self._readings.items()}
        if found["."] or found[","]:
            for key, pattern in _OF_NUMBERS.items():
                found[key] = self._count(chunk, values, key, pattern)
            for mark in filter(self.fits_all, MARKS):
                self.digits[mark].add(plain_numbers(values.drop_null(), mark))
            if found["long"]:
                digits = values.filter(matches(values, "[-+]?[0-9]{19,}")).to_pylist()
                self.overflows |= any(len(each) > 20 or not -(2**63) <= int(each) < 2**63 for each in digits)
        if found["dmy"] or found["mdy"]:
            for key, pattern in _OF_DATES.items():
                self._count(chunk, values, key, pattern)
        if found["vector"]:
            self.lengths.update(commas + 1 for commas in pc.count_substring(values, ",").drop_null().to_pylist())

    def _count(self, chunk: Chunk, values: pa.Array, key: str, pattern: str) -> int:
        matched = matches(values, pattern)
        count: int = matched.true_count
        self.counts[key] += count
        for examples, wanted, any_are in (
            (self.first_match, True, count),
            (self.first_misfit, False, matched.false_count),
        ):
            if any_are and key not in examples:
                row = pc.index(matched, wanted).as_py()
                examples[key] = f"{chunk.place(row)}: {shown(values[row].as_py())}"
        return count
