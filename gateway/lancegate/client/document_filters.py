"""Turns a filter on documents' metadata, such as ``{"year": {"$gte": 2020}}``, into one in Lance's syntax."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lancegate.client.values import plain

Filter = Mapping[str, Any] | str  # text is in Lance's syntax already

_COMPARISONS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OPPOSITES = {"$ne": "$eq", "$nin": "$in"}
_OPERATORS = ("$eq", "$in", *_OPPOSITES, *_COMPARISONS, "$any", "$all", "$text", "$itext", "$empty")


def literal(value: Any) -> str:
    value = plain(value)
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return _json(value)


def _json(value: Any) -> str:
    if not isinstance(value := plain(value), str | int | float):
        raise ValueError(f"A filter compares with text, a number or a boolean, not with {value!r}.")
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def joined(word: str, tests: Iterable[str]) -> str:
    return f" {word} ".join(f"({each})" for each in tests) or str(word == "AND")


@dataclass(frozen=True)
class _Column:
    """A key that has a column of its own."""

    field: pa.Field

    @property
    def text(self) -> str:
        return quoted(self.field.name)

    def compare(self, sign: str, value: Any) -> str:
        return f"{self.text} {sign} {literal(value)}"

    def is_in(self, values: list[Any]) -> str:
        return f"{self.text} IN ({', '.join(map(literal, values))})"

    def has(self, value: Any) -> str:
        return f"array_has({self.text}, {literal(value)})"

    def as_text(self, part: str) -> tuple[str, str]:
        return self.text, part

    def is_filled(self) -> str:
        if pa.types.is_list(self.field.type) or pa.types.is_large_list(self.field.type):
            return f"array_length({self.text}) > 0"
        return f"CAST({self.text} AS string) <> ''"


@dataclass(frozen=True)
class _Key:
    """A key inside the JSON column."""

    column: str
    key: str

    def _at(self, function: str, path: str = "") -> str:
        return f"{function}({quoted(self.column)}, {literal(f'$.{_json(self.key)}{path}')})"

    def compare(self, sign: str, value: Any) -> str:
        return self._at("json_exists", f" ? (@ {sign} {_json(value)})")

    def is_in(self, values: list[Any]) -> str:
        return self._at("json_exists", f" ? ({_either([f'@ == {_json(each)}' for each in values])})")

    def has(self, value: Any) -> str:
        return self._at("json_exists", f"[*] ? (@ == {_json(value)})")

    def as_text(self, part: str) -> tuple[str, str]:
        return self._at("json_extract"), _json(part)[1:-1]

    def is_filled(self) -> str:
        return f"""{self._at("json_extract")} NOT IN ('null', '[]', '""')"""


def _either(tests: list[str]) -> str:
    """Join the parts with ``||`` as a balanced tree, since Lance recurses once for each operator in a chain."""
    half = len(tests) // 2
    return f"({_either(tests[:half])}) || ({_either(tests[half:])})" if half else tests[0]


def quoted(column: str) -> str:
    return "`" + column.replace("`", "``") + "`"


def translate(wanted: Filter, columns: Mapping[str, pa.Field], json_column: str | None) -> str:
    if isinstance(wanted, str):
        return wanted
    tests = []
    for key, value in wanted.items():
        if key in ("$and", "$or"):
            tests.append(joined(key[1:].upper(), (translate(each, columns, json_column) for each in value)))
        elif key == "$not":
            tests.append(_negated(translate(value, columns, json_column)))
        elif key.startswith("$") or (key not in columns and json_column is None):
            raise ValueError(f"Cannot filter by {key!r}. Use $and, $or, $not, or a key of the metadata.")
        else:
            target = _Column(columns[key]) if key in columns else _Key(str(json_column), key)
            asked = value if isinstance(value, Mapping) else {"$eq": value}
            tests += [_test(target, operator, operand) for operator, operand in asked.items()]
    return joined("AND", tests)


def _negated(test: str) -> str:
    """Negate a test, so that a document that lacks the key passes."""
    return f"({test}) IS NOT TRUE"


def _test(target: _Column | _Key, operator: str, value: Any) -> str:
    values = list(value) if isinstance(value, list | tuple | set) else [value]
    if operator in _OPPOSITES:
        return _negated(_test(target, _OPPOSITES[operator], value))
    if operator in _COMPARISONS:
        return target.compare(_COMPARISONS[operator], value)
    if operator == "$eq":
        return _negated(target.is_filled()) if value is None else target.is_in([value])
    if operator == "$in":
        return target.is_in(values) if values else "false"
    if operator in ("$any", "$all"):
        return joined("OR" if operator == "$any" else "AND", map(target.has, values))
    if operator in ("$text", "$itext"):
        text, part = target.as_text(str(value))
        fold = "lower" if operator == "$itext" else ""
        return f"strpos({fold}({text}), {fold}({literal(part)})) > 0"
    if operator == "$empty":
        return _negated(target.is_filled()) if value else target.is_filled()
    raise ValueError(f"There is no operator {operator!r}. Use {', '.join(_OPERATORS)}.")
