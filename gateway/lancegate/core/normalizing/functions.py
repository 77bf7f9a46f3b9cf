"""Calls, casts and choices between values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pyarrow as pa

from lancegate.core.errors import InvalidInput
from lancegate.core.normalizing import aggregates, conditions, literals
from lancegate.core.normalizing.arithmetic import with_one_nan
from lancegate.core.normalizing.terms import Level, Scope, Term, converted, typed

Piece = Term | str  # part of a call: an argument, or the words between two arguments

_CHOICES = {"COALESCE", "IFNULL", "NVL", "GREATEST", "LEAST"}
_SEARCHES_IN_LISTS = {"ARRAY_HAS", "ARRAY_CONTAINS", "LIST_HAS", "LIST_CONTAINS"}
# These functions return an instant. Without a time zone, it would be read as local time beside a zoned column.
_INSTANTS = re.compile(r"NOW|CURRENT_TIMESTAMP|FROM_UNIXTIME|TO_TIMESTAMP\w*")
_MAKE_NAN = re.compile(
    r"SUM|AVG|MEAN|MEDIAN|STDDEV\w*|(CO)?VAR\w*|CORR|SQRT|LN|LOG\d*|POW(ER)?|A?(SIN|COS|TAN|COT)H?|\w+_DISTANCE"
)
_TIMESTAMP = re.compile(r"(?:TIMESTAMP|DATETIME)(TZ)?(?: \( ([0369]) \))?( WITH TIME ZONE| WITHOUT TIME ZONE)?")
_SHORT_TEXT = re.compile(r"(?:VARCHAR|CHAR|CHARACTER)(?: VARYING)? \( (\d+) \)")
_HALF = "% 2.0) = 0.5)::double"  # ends the test for a half that is to be rounded towards zero
_UNITS = {"0": "s", "3": "ms", "6": "us", "9": "ns"}


def written(scope: Scope, pieces: Sequence[Piece]) -> Term:
    """The call without any rewriting. Its type is asked of the engine when it is needed."""

    def kind() -> pa.DataType:
        stand_ins: list[Piece] = []
        kinds: list[pa.DataType] = []
        for piece in pieces:
            if isinstance(piece, str) or (piece.constant is not None and piece.text[0] != "$"):
                stand_ins.append(piece)
            else:
                stand_ins.append(f"c{len(kinds)}")
                kinds.append(piece.type)
        return scope.result_type(spaced(stand_ins), kinds)

    return Term(spaced(pieces), kind)


def spaced(pieces: Sequence[Piece]) -> str:
    texts = [piece if isinstance(piece, str) else piece.text for piece in pieces]
    tight = (
        text if text in (")", "]", ",") or before[-1:] in "([" else f" {text}"
        for before, text in zip(["", *texts], texts, strict=False)
    )
    return "".join(tight)


def chosen(scope: Scope, values: Sequence[Term], build: Callable[[Sequence[Term]], str]) -> Term:
    """A term that evaluates to one of ``values``, as COALESCE does. ``build`` writes its text."""

    def result(terms: Sequence[Term]) -> Term:
        kinds = list(dict.fromkeys(term.type for term in terms if not term.is_null))
        if len(kinds) == 1:
            bounds = [term.bound for term in terms if not term.is_null]
            return Term(build(terms), kinds[0], bound=None if None in bounds else max(filter(None, bounds), default=0))
        call = f"coalesce({', '.join(f'c{number}' for number in range(len(kinds)))})"
        return Term(build(terms), lambda: scope.result_type(call, kinds))

    values = literals.alike(values)
    exact = result([term.exact or term for term in values]) if any(term.exact for term in values) else None
    return replace(result(values), exact=exact)


def call(scope: Scope, name: str, inside: Sequence[Piece], after: Sequence[str]) -> Term:
    """Normalize a function call. ``after`` holds any FILTER and OVER clauses."""
    key = name.strip('`"').upper()
    arguments = [piece for piece in inside if isinstance(piece, Term)]
    is_plain = not after and all(piece == "," for piece in inside if isinstance(piece, str))
    if is_plain and arguments and key in _CHOICES:
        if scope.is_lance and key in ("GREATEST", "LEAST"):
            arguments = [each if each.constant is not None else with_one_nan(each) for each in arguments]
        return chosen(scope, arguments, lambda terms: f"{name}({', '.join(term.text for term in terms)})")
    if is_plain and len(arguments) == 2 and key == "NULLIF":
        return chosen(scope, arguments, lambda terms: _nullif(*terms))
    if is_plain and len(arguments) == 2 and key in _SEARCHES_IN_LISTS and not isinstance(arguments[1].constant, str):
        inside = [arguments[0], ",", _item_for(*arguments)]
    if key in ("REGEXP_LIKE", "REGEXP_MATCH") and len(arguments) > 1:
        inside = [pattern(piece) if piece is arguments[1] else piece for piece in inside]
    if not scope.is_lance and len(arguments) == 1:
        if term := aggregates.rewritten(key, arguments[0], after, is_distinct="DISTINCT" in inside):
            return term
        if "DISTINCT" in inside:
            inside = [conditions.unsigned_zero(piece) if isinstance(piece, Term) else piece for piece in inside]
    term = written(scope, [f"{name}(", *inside, ")", *after])
    if _INSTANTS.fullmatch(key):
        return instant(term, is_clock=not arguments)
    if key == "REGEXP_LIKE" or (key in _SEARCHES_IN_LISTS and arguments and not arguments[0].column):
        return conditions.guarded(term.text, f"NOT {term.text}")
    if key == "ARROW_CAST" and len(arguments) == 2 and all(each.constant is not None for each in arguments):
        kind = partial(scope.result_type, f"arrow_cast(c0, {arguments[1].text})", [arguments[0].type])
        return Term(term.text, kind, is_fixed=True)
    return with_one_nan(term) if not scope.is_lance and _MAKE_NAN.fullmatch(key) else term


def _nullif(value: Term, other: Term) -> str:
    if pa.types.is_floating(value.type):
        value, other = conditions.unsigned_zero(value), conditions.unsigned_zero(other)
    return f"nullif({value.text}, {other.text})"


def _item_for(items: Term, item: Term) -> Term:
    if item.constant is None or not hasattr(items.type, "value_type"):
        return item
    return literals.alike([Term("", items.type.value_type), item])[1]


def instant(term: Term, *, is_clock: bool) -> Term:
    if is_clock:
        return typed(term.text, pa.timestamp("us", "UTC"))
    is_naive = pa.types.is_timestamp(term.type) and not term.type.tz
    return converted(term, pa.timestamp(term.type.unit, "UTC")) if is_naive else term


def pattern(term: Term) -> Term:
    """Disguise the pattern ``.*``, which the planner would turn into a test that is false for a null."""
    return literals.string("(?:.*)") if term.constant == ".*" else term


def cast(scope: Scope, term: Term, type_name: str, function: str = "CAST") -> Term:
    name = type_name.upper()
    is_moment = name in ("DATE", "TIME") or _TIMESTAMP.fullmatch(name)
    if is_moment and (moment := _as_moment(term, name, is_lenient=function != "CAST")):
        return moment
    if is_moment or term.is_null:
        lookup = written(scope, [f"{function}(", term, f"AS {type_name})"])
        return Term(_cast_text(scope, function, term, type_name), lookup.kind)
    kind = scope.result_type(f"CAST(c0 AS {type_name})", [pa.int8()])
    if literals.is_exact(kind):
        term = term.exact or term
    if pa.types.is_integer(kind):
        term = _rounded(scope, term)
    is_fixed = function == "CAST" and (term.constant is not None or term.is_fixed)
    result = Term(_cast_text(scope, function, term, type_name), kind, is_fixed=is_fixed)
    if not scope.is_lance and (short := _SHORT_TEXT.fullmatch(name)):  # DataFusion ignores the length
        return written(scope, ["left(", result, ",", literals.number(short[1]), ")"])
    if function == "CAST" and pa.types.is_decimal(kind) and isinstance(literals.value_for(term, kind), Decimal):
        value = literals.value_for(term, kind)
        is_kept = value is not None and literals.steps(value, kind).denominator == 1
        return replace(literals.stored(term, kind), constant=value if is_kept else None)
    if pa.types.is_decimal(kind) and pa.types.is_decimal(term.type) and kind.scale < term.type.scale:
        return _kept(result)
    return result


def _cast_text(scope: Scope, function: str, term: Term, type_name: str) -> str:
    """The text of a cast. Lance gets ``::``, as its parser reads a failing ``CAST(`` twice at each level of nesting."""
    if scope.is_lance and function == "CAST":
        return f"{term.operand()}::{type_name}"
    return f"{function}({term.text} AS {type_name})"


def _kept(term: Term) -> Term:
    """Hide a lossy cast from the planner, which would drop it in a comparison with a constant."""
    return Term(f"nullif({term.text}, NULL)", term.type)


def _rounded(scope: Scope, term: Term) -> Term:
    """Round as PostgreSQL's cast to an integer does: half away from zero for decimals, and half to even for floats."""
    if pa.types.is_decimal(term.type):
        return Term(f"round({term.text})", term.type)
    if not pa.types.is_floating(term.type):
        return term
    if scope.is_lance and _HALF in term.text:
        raise InvalidInput("The expression casts floats to whole numbers inside one another. Use a SQL statement.")
    value = converted(term, pa.float64()).repeatable()
    return Term(f"round({value}) - signum({value}) * (abs({value} {_HALF}", pa.float64(), Level.SUM)


def _as_moment(term: Term, name: str, *, is_lenient: bool) -> Term | None:
    """Cast to a date, time or timestamp, or return None to leave the cast to the engine.

    A timestamp has microseconds unless it needs more, as nanosecond timestamps end in the year 2262.
    """
    found = _TIMESTAMP.fullmatch(name)
    kind = pa.timestamp("us") if found else pa.date32() if name == "DATE" else pa.time64("us")
    value = None if is_lenient else literals.value_for(term, kind)
    if isinstance(value, Decimal):
        return None
    if name == "TIME" and value is not None:
        kind = pa.time64(literals.unit_for(value, "us"))
    if found:
        unit = literals.unit_for(value, "us") if value else "ns" if getattr(term.type, "unit", "") == "ns" else "us"
        is_zoned = found[1] or found[3] == " WITH TIME ZONE" or (value and value.has_offset)
        kind = pa.timestamp(_UNITS.get(found[2], unit), (getattr(term.type, "tz", None) or "UTC") if is_zoned else None)
    if value is not None:
        result = literals.stored(term, kind)
        is_kept = literals.steps(value, kind).denominator == 1
        return replace(result, constant=value) if is_kept else result
    if not found or is_lenient or literals.is_exact(term.type) or pa.types.is_floating(term.type):
        return None
    return _kept(typed(term.text, kind)) if found[2] and pa.types.is_timestamp(term.type) else typed(term.text, kind)
