"""Turns a key given as text into a value of its column's type, and values into a filter that finds them."""

import re
import uuid
from collections.abc import Hashable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import is_binary, is_blob, is_text, plain_type, type_name
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_column, quote_string

_INTEGER = re.compile(r"[-+]?[0-9]{1,20}")
_UNITS = {"s": "Second", "ms": "Millisecond", "us": "Microsecond", "ns": "Nanosecond"}


def can_be_key(field: pa.Field) -> bool:
    kind = plain_type(field.type)
    checks = (
        is_text,
        is_binary,
        pa.types.is_integer,
        pa.types.is_boolean,
        pa.types.is_float32,
        pa.types.is_float64,
        pa.types.is_decimal128,
        pa.types.is_date,
        pa.types.is_timestamp,
    )
    return not is_blob(field) and any(check(kind) for check in checks)


def parse_key(field: pa.Field, text: str) -> Hashable:
    """The key as ``key_values`` would give it. Binary keys are written in hex, and UUIDs as usual."""
    kind = plain_type(field.type)
    try:
        if is_text(kind):
            return text
        if pa.types.is_integer(kind):
            number = int(text if _INTEGER.fullmatch(text) else "")
            return number if 0 <= number < 1 << (kind.bit_width - 1) else int(pa.scalar(number, kind).as_py())
        if is_binary(kind):
            raw = uuid.UUID(text).bytes if "-" in text else bytes.fromhex(text)
            return bytes(pa.scalar(raw, kind).as_py())
        value = key_values(pa.array([text]).cast(kind))[0]
        if isinstance(value, float) and value - value != 0:
            raise ValueError("not finite")
    except (ValueError, OverflowError) as error:
        message = f"key_value {text[:100]!r} is not a valid {type_name(field)}, as the column {field.name!r} needs."
        raise InvalidInput(message, field="key_value") from error
    return value


def key_values(column: pa.Array | pa.ChunkedArray) -> list[Hashable]:
    """Values that compare exactly: times as whole numbers, as Python's own types would drop nanoseconds."""
    kind = plain_type(column.type)
    column = column if column.type == kind else column.cast(kind)
    if pa.types.is_temporal(kind):
        column = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    return list(column.to_pylist())


def key_filter(field: pa.Field, values: Iterable[Hashable]) -> str:
    kind = plain_type(field.type)
    return f"{quote_column(field.name)} IN ({', '.join(_literal(kind, value) for value in values)})"


def range_filter(field: pa.Field, values: pa.ChunkedArray) -> str:
    """A filter for the range from the least of these values to the greatest."""
    kind, ends = plain_type(field.type), pc.min_max(values)
    low, high = (_literal(kind, each) for each in key_values(pa.array([ends["min"], ends["max"]], values.type)))
    return f"{quote_column(field.name)} >= {low} AND {quote_column(field.name)} <= {high}"


def _literal(kind: pa.DataType, value: Hashable) -> str:
    if isinstance(value, str):
        return quote_string(value)
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale}) '{value:f}'"
    if pa.types.is_date(kind):
        return f"arrow_cast({value}, 'Date{kind.bit_width}')"
    if pa.types.is_timestamp(kind):
        zone = f'Some("{kind.tz}")' if kind.tz else "None"
        return f"arrow_cast({value}, {quote_string(f'Timestamp({_UNITS[kind.unit]}, {zone})')})"
    return repr(value).lower()
