"""Turns cells into a column of a given type. A value that would lose anything is refused, never rounded to fit."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import contains_blob, is_binary, is_blob, is_number, is_text
from lancegate.core.arrow.type_names import import_type_name
from lancegate.core.errors import InvalidInput
from lancegate.services.transfers.imports import spellings
from lancegate.services.transfers.imports.chunks import Cells, Chunk, Text, shown
from lancegate.services.transfers.imports.options import ReadOptions

Result = TypeVar("Result")

_FAILURES = (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError)
_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]


class Misfit(ValueError):
    """A value that does not fit its column. The message is advice for the user."""


@dataclass(frozen=True)
class Column:
    """A column of the table, and how its values are spelled in the files."""

    field: pa.Field
    decimal_mark: str = "."
    date_order: str = "dmy"


def matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def without(values: pa.Array, markers: Sequence[str]) -> pa.Array:
    return pc.if_else(pc.is_in(values, pa.array(markers, pa.string())), None, values) if markers else values


def stated_values(values: pa.Array) -> pa.Array:
    """Trim the cells of a column that is not text, and turn words such as n/a into nulls."""
    values = pc.utf8_trim_whitespace(values)
    return pc.if_else(pc.is_in(pc.ascii_lower(values), pa.array(["", *spellings.NOT_AVAILABLE])), None, values)


def convert(chunk: Chunk, name: str, column: Column, options: ReadOptions) -> pa.Array:
    cells, field = chunk.columns[name], column.field
    values = cells.values if isinstance(cells, Text) else cells

    def attempt(part: Any) -> pa.Array:
        converted = _convert(Text(part) if isinstance(cells, Text) else part, column, options)
        if converted.null_count and not field.nullable:
            raise Misfit("The column needs a value in every row.")
        return converted

    def explain(row: int, error: Exception) -> InvalidInput:
        value = values[row] if isinstance(values, list) else values[row].as_py()
        kind = import_type_name(field)
        advice = f" {error}" if isinstance(error, Misfit) else ""
        what = "an empty value" if value is None else shown(value)
        return InvalidInput(f"{chunk.place(row)}: {what} does not fit the {kind} column {name!r}.{advice}")

    return located(values, attempt, explain)


def located(values: Any, work: Callable[[Any], Result], explain: Callable[[int, Exception], Exception]) -> Result:
    """Run ``work`` on all values at once. If it fails, bisect to the first bad value, and raise ``explain``'s error."""
    try:
        return work(values)
    except _FAILURES as error:
        failure: Exception = error
    good, bad = 0, len(values)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            work(values[:middle])
            good = middle
        except _FAILURES as error:
            bad, failure = middle, error
    raise explain(good, failure) from failure


def _convert(cells: Cells, column: Column, options: ReadOptions) -> pa.Array:
    kind = column.field.type
    if isinstance(cells, Text):
        return _from_text(without(cells.values, options.null_values), kind, column, options)
    if isinstance(cells, list):
        if is_text(kind):
            texts = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in cells]
            return pa.array(texts, kind)
        return _from_json(cells, column)
    if cells.type == kind:
        return cells
    if is_blob(column.field) and not is_binary(kind):
        return _as_blobs(cells, kind)
    if is_text(cells.type) and not is_binary(kind):
        return _from_text(cells.cast(pa.string()), kind, column, options)
    return _cast(cells, kind)


def _as_blobs(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    is_wrapped = isinstance(kind, pa.BaseExtensionType)
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if is_binary(cells.type):
        cells = pa.StructArray.from_arrays([cells], ["data"], mask=cells.is_null())
    storage = _cast(cells, kind.storage_type if is_wrapped else kind)
    return pa.ExtensionArray.from_storage(kind, storage) if is_wrapped else storage


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    _check_nothing_is_dropped(values.type, kind)
    converted = values.cast(kind)
    # Arrow calls these casts safe, though they drop a time of day or turn 7 into true.
    is_lossy = pa.types.is_date(kind) or pa.types.is_boolean(kind)
    if is_lossy and not converted.cast(values.type).equals(values):
        raise ValueError("part of the value would be lost")
    return converted


def _check_nothing_is_dropped(source: pa.DataType, target: pa.DataType) -> None:
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        for child in source:
            if child.name not in target.names:
                raise Misfit(f"It has no field {child.name!r}.")
            _check_nothing_is_dropped(child.type, target.field(child.name).type)
    elif source.num_fields == target.num_fields == 1:
        _check_nothing_is_dropped(source.field(0).type, target.field(0).type)
    elif pa.types.is_timestamp(source) and pa.types.is_timestamp(target) and bool(source.tz) != bool(target.tz):
        raise Misfit("Only one of the two has a time zone.")
    elif pa.types.is_integer(source) and pa.types.is_temporal(target):
        raise Misfit("A number does not say which date it means.")


def _from_json(values: list[Any], column: Column) -> pa.Array:
    if contains_blob(column.field):
        return _nulls_only(pa.array(values), column.field.type)
    return _cast(json_array(values), column.field.type)


def json_array(values: list[Any]) -> pa.Array:
    array = pa.array(values)
    _refuse_booleans_among_floats(values, array.type)
    return array


def _refuse_booleans_among_floats(values: Iterable[Any], kind: pa.DataType) -> None:
    """Arrow would take them for 1.0 and 0.0."""
    if pa.types.is_floating(kind) and bool in map(type, values):
        raise ValueError("true or false among numbers")
    if pa.types.is_list(kind):
        _refuse_booleans_among_floats(chain.from_iterable(filter(None, values)), kind.value_type)
    elif pa.types.is_struct(kind):
        objects = list(filter(None, values))
        for child in kind:
            _refuse_booleans_among_floats([each.get(child.name) for each in objects], child.type)


def _nulls_only(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Refuse any text for a column of bytes.

    It must never become a blob's URI, as Lance would read the file that it names.
    """
    if values.null_count < len(values):
        raise Misfit("Bytes come from Parquet, Arrow or media files, not from text.")
    return pa.nulls(len(values), kind)


def _from_text(values: pa.Array, kind: pa.DataType, column: Column, options: ReadOptions) -> pa.Array:
    if pa.types.is_dictionary(kind):
        return _from_text(values, kind.value_type, column, options).dictionary_encode().cast(kind)
    if is_text(kind):
        return values.cast(kind)
    values = stated_values(values)
    if contains_blob(column.field) or is_binary(kind):
        return _nulls_only(values, kind)
    if pa.types.is_boolean(kind):
        words = pc.ascii_lower(values)
        _require(matches(words, "|".join(_TRUE + _FALSE)))
        return pc.if_else(words.is_null(), None, pc.is_in(words, pa.array(_TRUE)))
    if is_number(kind):
        return _numbers(values, kind, column.decimal_mark)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _times(values, kind, column.date_order, options)
    if pa.types.is_nested(kind):
        return _from_json([text and json.loads(text) for text in values.to_pylist()], column)
    return values.cast(kind)


def _require(passed: pa.Array, advice: str = "") -> None:
    if pc.all(passed).as_py() is False:
        raise Misfit(advice) if advice else ValueError()


def plain_numbers(values: pa.Array, mark: str) -> pa.Array:
    """The numbers, respelled as Arrow and Python read them: with a decimal point, and no grouping."""
    if pc.all(matches(values, r"-?[0-9]+(?:\.[0-9]+)?" if mark == "." else "-?[0-9]+")).as_py():
        return values
    _require(matches(values, spellings.number(mark)))
    values = pc.replace_substring_regex(values, rf"^\+|[{spellings.OTHER_MARK[mark]}{spellings.GROUPING}]", "")
    return pc.replace_substring(pc.replace_substring(values, mark, "."), spellings.MINUS, "-")


def _numbers(values: pa.Array, kind: pa.DataType, mark: str) -> pa.Array:
    values = plain_numbers(values, mark)
    if pa.types.is_integer(kind):
        if pc.all(matches(values, "-?[0-9]+")).as_py():
            return values.cast(kind)
        return values.cast(pa.decimal128(38, 0)).cast(kind)  # 12.0 and 1.2e1 are whole, and 12.5 is refused
    if pa.types.is_decimal(kind):
        return values.cast(kind)
    numbers = values.cast(pa.float64())
    for digits in values.filter(matches(values, spellings.LONG_INTEGER)).to_pylist():
        if float(digits) != int(digits):
            raise Misfit("It would lose its last digits. Choose int64, decimal or string.")
    numbers = numbers.cast(kind)
    _require(pc.or_(pc.is_finite(numbers.cast(pa.float64())), matches(values, r"-?[a-zA-Z]+")), "It is too large.")
    return numbers


def _times(values: pa.Array, kind: pa.DataType, order: str, options: ReadOptions) -> pa.Array:
    if not pc.all(matches(values, "[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}:[0-9]{2}Z?)?")).as_py():
        encoded, is_stated = values.dictionary_encode(), options.date_order is not None
        try:
            spelled = [spellings.iso_time(text, order, is_stated) for text in encoded.dictionary.to_pylist()]
        except ValueError as error:
            advice = "Write it as 2024-01-31. For a two-digit year, or another order of day and month, set date_order."
            raise Misfit(advice) from error
        values = pa.array(spelled, pa.string()).take(encoded.indices)
    has_zone = matches(values, spellings.HAS_ZONE)
    if pa.types.is_date(kind) or not kind.tz:
        _require(pc.invert(has_zone), "It has a time zone, and the column has none.")
        return _cast(values.cast(pa.timestamp("us")), kind) if pa.types.is_date(kind) else values.cast(kind)
    if options.time_zone is None:
        _require(has_zone, "It has no time zone. Set time_zone to the one that it is in.")
        return values.cast(kind)
    local = pc.assume_timezone(pc.if_else(has_zone, None, values).cast(pa.timestamp(kind.unit)), options.time_zone)
    return pc.coalesce(pc.if_else(has_zone, values, None).cast(kind), local.cast(kind))
