"""Reads a literal without losing a digit or an offset, and writes it in the type of what it stands beside."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa

from lancegate.core.arrow.columns import is_text, type_name
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_string
from lancegate.core.normalizing.terms import Level, Moment, Term, converted, typed

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MAX_DIGITS = 38

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_LONGEST_NUMBER = 800  # digits, and the size of an exponent
# By bit width, the largest number that rounds to a finite float.
_LARGEST = {16: 65_504, 32: 3.4028235677973362e38, 64: math.inf}
_NUMBER = re.compile(r"\s*[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?|nan|inf|infinity)\s*", re.IGNORECASE | re.ASCII)
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d)(\.\d{1,30})?)?"
_TIME = re.compile(_CLOCK, re.ASCII)
_TIMESTAMP = re.compile(rf"(\d{{4}})-(\d\d?)-(\d\d?)(?:[Tt ]{_CLOCK} ?([-+][\d:]+|[A-Za-z][\w/+-]*)?)?", re.ASCII)
_OFFSET = re.compile(r"([-+]\d\d):?(\d\d)?(?::(\d\d))?")


def null() -> Term:
    return Term("NULL", is_null=True)


def string(value: str) -> Term:
    return Term(quote_string(value), pa.string(), constant=value)


def number(text: str) -> Term:
    """A numeric literal. With a point or an exponent it is a float, unless it is combined with an exact type."""
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text):
        raise InvalidInput(f"The number {text[:40]} is too long or too large.")
    value, level = Decimal(text), Level.SIGN if text[0] == "-" else Level.ATOM
    if text.lstrip("-").isdigit() and -(2**63) <= value < 2**64:
        return Term(text, pa.int64() if value < 2**63 else pa.uint64(), level, value, bound=abs(int(text)))
    return Term(text, pa.float64(), level, value, exact=_as_decimal(value))


def _as_decimal(value: Decimal) -> Term | None:
    whole, _, fraction = f"{value.copy_abs():f}".partition(".")
    digits = max(len(whole.lstrip("0")) + len(fraction), 1)
    if digits > MAX_DIGITS or not value.is_finite():
        return None
    return typed(f"'{value:f}'", pa.decimal128(digits, len(fraction)), value)


def undiminished(term: Term) -> Term:
    """A number that stands alone is a decimal if a float would lose some of its digits."""
    is_long = isinstance(term.constant, Decimal) and Decimal(repr(float(term.constant))) != term.constant
    return term.exact if is_long and term.exact else term


@lru_cache(maxsize=256)
def _zone(name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        return datetime.strptime(f"{offset[1]}{offset[2] or '00'}{offset[3] or ''}", "%z").tzinfo or UTC
    return UTC if name.upper() in ("Z", "UTC") else ZoneInfo(name)


def _in_zone(seconds: Fraction, zone: str) -> Fraction:
    """Convert local time to UTC.

    A time that a clock change skips or repeats takes the later of its two readings, as in PostgreSQL.
    """
    wall = (_EPOCH + timedelta(seconds=math.floor(seconds))).replace(tzinfo=_zone(zone))
    return seconds - int(min(wall.replace(fold=fold).utcoffset() or timedelta() for fold in (0, 1)).total_seconds())


def read_moment(text: str, kind: pa.DataType) -> Moment | None:
    """Parse a date, time or timestamp. None if the text has a format that is left to the engine."""
    if not (found := (_TIME if pa.types.is_time(kind) else _TIMESTAMP).fullmatch(text.strip())):
        return None
    *fields, fraction, zone = ("1970", "1", "1", *found.groups(), None) if found.re is _TIME else found.groups()
    try:
        year, month, day, hour, minute, second = (int(each or 0) for each in fields)
        whole = (datetime(year, month, day, hour, minute, second) - _EPOCH) // timedelta(seconds=1)  # noqa: DTZ001
        if pa.types.is_date(kind):
            return Moment(Fraction(whole - whole % _DAY))
        seconds = whole + Fraction(fraction) if fraction else Fraction(whole)
        return Moment(_in_zone(seconds, zone), has_offset=True) if zone else Moment(seconds)
    except (ValueError, OSError, ZoneInfoNotFoundError) as error:
        raise InvalidInput(f"{text[:80]!r} is not a valid date or time.") from error


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind))


def is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def value_for(term: Term, kind: pa.DataType) -> Decimal | Moment | None:
    """The term's constant as a value comparable with ``kind``, parsing it if it is text. None if there is none."""
    value = term.constant
    if is_moment(kind):
        if isinstance(value, Moment) and pa.types.is_time(kind) == pa.types.is_time(term.type):
            return value
        return read_moment(value, kind) if isinstance(value, str) else None
    if isinstance(value, str) and len(value) <= _LONGEST_NUMBER and _NUMBER.fullmatch(value):
        value = Decimal(value)
    if isinstance(value, Decimal) and (pa.types.is_floating(kind) or (is_exact(kind) and value.is_finite())):
        return value
    return None


def steps(value: Decimal | Moment, kind: pa.DataType) -> Fraction:
    """The value as a multiple of the smallest unit of ``kind``, which must not be a float type."""
    if isinstance(value, Decimal):
        return Fraction(value) * Fraction(10) ** getattr(kind, "scale", 0)
    if pa.types.is_date(kind):
        return value.seconds / _DAY
    zone = None if value.has_offset else getattr(kind, "tz", None)
    return (_in_zone(value.seconds, zone) if zone else value.seconds) * PER_SECOND[kind.unit]


@lru_cache(maxsize=256)
def step_range(kind: pa.DataType) -> range:
    if pa.types.is_decimal(kind):
        return range(1 - 10**kind.precision, 10**kind.precision)
    if pa.types.is_time(kind):
        return range(_DAY * PER_SECOND[kind.unit])
    half = 2 ** (kind.bit_width - 1)
    return range(2 * half) if pa.types.is_unsigned_integer(kind) else range(-half, half)


def of_steps(count: int, kind: pa.DataType) -> Term:
    if pa.types.is_integer(kind):
        return Term(str(count), kind)
    if pa.types.is_decimal(kind):
        return typed(f"'{Decimal(f'{count}e{-kind.scale}'):f}'", kind)
    if pa.types.is_time32(kind):
        return typed(typed(str(count), pa.int32()).text, kind)
    return typed(str(count * _DAY * 1000 if pa.types.is_date64(kind) else count), kind)


def as_float(value: Decimal, kind: pa.DataType) -> Term:
    """A number beside a narrow float is rounded as that float's values were, so that 0.7 finds a stored 0.7."""
    near = float(value)
    if not math.isfinite(near):
        if value.is_finite():
            raise InvalidInput(f"The number {value:.6e} is too large for a float.")
        return typed(f"'{near}'", kind, value)
    if kind.bit_width < 64 and abs(near) <= _LARGEST[kind.bit_width] and not 0 < abs(near) < 1e-45:
        return typed(repr(near), kind, value)
    plain = Term(repr(near), pa.float64(), Level.SIGN if value.is_signed() else Level.ATOM, value)
    return plain if kind.bit_width == 64 else typed(plain.text, pa.float64(), value)


def unit_for(value: Moment, at_least: str) -> str:
    """The coarsest time unit that holds the value exactly, and is no coarser than ``at_least``."""
    fitting = (unit for unit, rate in PER_SECOND.items() if (value.seconds * rate).denominator == 1)
    return max(next(fitting, "ns"), at_least, key=PER_SECOND.__getitem__)


def stored(term: Term, kind: pa.DataType) -> Term:
    """The term as a value to store in a column. Decimals and times are rounded to fit, but integers never are."""
    if term.choices:
        return term.choices[1]([stored(each, kind) for each in term.choices[0]])
    value = value_for(term, kind)
    if value is None:
        return term.exact if term.exact and is_exact(kind) else term
    if isinstance(value, Decimal) and pa.types.is_floating(kind):
        return as_float(value, pa.float64())
    count = steps(value, kind)
    if pa.types.is_date(kind):
        whole = math.floor(count)
    elif count < 0 and isinstance(value, Decimal):
        whole = -math.floor(Fraction(1, 2) - count)
    else:
        whole = math.floor(count + Fraction(1, 2))
    if whole not in step_range(kind) or (pa.types.is_integer(kind) and whole != count):
        shown = term.constant if not isinstance(term.constant, Moment) else "The time"
        raise InvalidInput(f"{shown} does not fit the type {type_name(pa.field('', kind))}.")
    return of_steps(whole, kind)


def alike(terms: Sequence[Term]) -> list[Term]:
    """Convert terms that are compared or chosen between to types that the engine can unify without loss."""
    kinds = [term.type for term in terms]
    if any(map(is_moment, kinds)):
        return _alike_moments(terms)
    floats = [term.type for term in terms if pa.types.is_floating(term.type) and not term.exact]
    if floats:
        others = [term.type for term in terms if term.constant is None and not term.is_null]
        kind = floats[0] if len({*floats, *others}) == 1 else pa.float64()
        return [_as_float(term, kind) for term in terms]
    if any(map(pa.types.is_decimal, kinds)):
        return [_as_exact(term) for term in terms]
    return list(terms)


def _as_float(term: Term, kind: pa.DataType) -> Term:
    if isinstance(value := value_for(term, kind), Decimal):
        return as_float(value, kind)
    return converted(term, kind) if is_exact(term.type) else replace(term, exact=None)


def _as_exact(term: Term) -> Term:
    value = value_for(term, pa.decimal128(1)) if is_text(term.type) else None
    return (_as_decimal(value) if isinstance(value, Decimal) else term.exact) or term


def _alike_moments(terms: Sequence[Term]) -> list[Term]:
    """Convert dates and times to one type.

    The engine would take the coarser of two units, and for a date a unit that ends in the year 2262.
    """
    ranked = sorted(terms, key=lambda term: term.constant is not None)
    kinds = [term.type for term in ranked if is_moment(term.type)]
    kind = next((each for each in kinds if not pa.types.is_date(each)), kinds[0])
    values = [value_for(term, kind) for term in terms]
    if not pa.types.is_date(kind):
        units = [term.type.unit for term in terms if term.constant is None and hasattr(term.type, "unit")]
        units += [unit_for(value, "s") for value in values if isinstance(value, Moment)]
        unit = max(
            units if ranked[0].constant is None else [kind.unit, *units], key=PER_SECOND.__getitem__, default="s"
        )
        if pa.types.is_time(kind):
            kind = (pa.time32 if unit in ("s", "ms") else pa.time64)(unit)
        else:
            zones = [getattr(term.type, "tz", None) for term in ranked if term.constant is None]
            has_offset = any(isinstance(value, Moment) and value.has_offset for value in values)
            fixed = "UTC" if has_offset or any(getattr(each, "tz", None) for each in kinds) else None
            kind = pa.timestamp(unit, next(filter(None, zones), fixed))
    return [
        stored(term, kind) if value is not None else converted(term, kind) if is_moment(term.type) else term
        for term, value in zip(terms, values, strict=True)
    ]
