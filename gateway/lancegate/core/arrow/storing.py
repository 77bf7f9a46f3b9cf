"""Checks and rounds a computed value before it is cast to its column's type, as the engines' casts truncate."""

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import is_any_list, plain_type, type_name
from lancegate.core.errors import InvalidInput

_UNITS = {"s": "second", "ms": "millisecond", "us": "microsecond", "ns": "nanosecond"}


def _item_type(kind: pa.DataType) -> pa.DataType:
    return _item_type(kind.value_type) if is_any_list(kind) else plain_type(kind)


def can_lose(kind: pa.DataType) -> bool:
    kind = _item_type(kind)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind))


def ready_to_store(values: pa.Array, field: pa.Field) -> pa.Array:
    """Refuse a fraction for a whole number, and a number that a narrow float would make infinite. Round a time."""
    have, want = values.type, _item_type(field.type)
    if is_any_list(have):
        ready_to_store(values.flatten(), field)
    elif pa.types.is_integer(want) and (pa.types.is_floating(have) or pa.types.is_decimal(have)):
        numbers = values.cast(pa.float64()) if pa.types.is_floating(have) else values
        _refuse(values.filter(pc.not_equal(pc.trunc(numbers), numbers)), field)
    elif pa.types.is_floating(want) and pa.types.is_floating(have) and want.bit_width < have.bit_width:
        narrowed = values.cast(want, safe=False)
        _refuse(values.filter(pc.and_(pc.is_inf(narrowed.cast(have)), pc.is_finite(values))), field)
    elif pa.types.is_timestamp(have) and pa.types.is_timestamp(want):
        if list(_UNITS).index(have.unit) > list(_UNITS).index(want.unit):
            values = pc.round_temporal(values.cast(pa.timestamp(have.unit)), unit=_UNITS[want.unit])
        if want.tz and not have.tz:
            return pc.assume_timezone(values, want.tz, ambiguous="latest", nonexistent="latest").cast(want)
        return values.cast(want)
    return values


def _refuse(unfit: pa.Array, field: pa.Field) -> None:
    if len(unfit):
        raise InvalidInput(f"{unfit[0]} does not fit the column {field.name!r}, which holds {type_name(field)}.")
