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

Piece = Term | str  # of a call: an argument, or the words between two

_CHOICES = {"COALESCE", "IFNULL", "NVL", "GREATEST", "LEAST"}
_SEARCHES_IN_LISTS = {"ARRAY_HAS", "ARRAY_CONTAINS", "LIST_HAS", "LIST_CONTAINS"}
# They give an instant, which without a zone would be read off the wall clock of any zoned column beside it.
_INSTANTS = re.compile(r"NOW|CURRENT_TIMESTAMP|FROM_UNIXTIME|TO_TIMESTAMP\w*")
_MAKE_NAN = re.compile(
    r"SUM|AVG|MEAN|MEDIAN|STDDEV\w*|(CO)?VAR\w*|CORR|SQRT|LN|LOG\d*|POW(ER)?|A?(SIN|COS|TAN|COT)H?|\w+_DISTANCE"
)
_TIMESTAMP = re.compile(r"(?:TIMESTAMP|DATETIME)(TZ)?(?: \( ([0369]) \))?( WITH TIME ZONE| WITHOUT TIME ZONE)?")
_SHORT_TEXT = re.compile(r"(?:VARCHAR|CHAR|CHARACTER)(?: VARYING)? \( (\d+) \)")
_HALF = "% 2.0) = 0.5)::double"  # ends the test for a half that is to be rounded towards zero
_UNITS = {"0": "s", "3": "ms", "6": "us", "9": "ns"}


def written(scope: Scope, pieces: Sequence[Piece]) -> Term:
    """A call as it stands, whose type the engine knows."""

    def kind() -> pa.DataType:
        texts: list[str] = []
        kinds: list[pa.DataType] = []
        for piece in pieces:
            if isinstance(piece, str) or (piece.constant is not None and piece.text[0] != "$"):
                texts.append(piece if isinstance(piece, str) else piece.text)
            else:
                texts.append(f"c{len(kinds)}")
                kinds.append(piece.type)
        return scope.result_type(spaced(texts), kinds)

    return Term(spaced([piece if isinstance(piece, str) else piece.text for piece in pieces]), kind)


def spaced(texts: Sequence[str]) -> str:
    tight = (
        text if text in (")", "]", ",") or before[-1:] in "([" else f" {text}"
        for before, text in zip(["", *texts], texts, strict=False)
    )
    return "".join(tight)


def chosen(scope: Scope, values: Sequence[Term], build: Callable[[Sequence[Term]], str]) -> Term:
    """What gives one of these values."""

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
    """``after`` holds any FILTER and OVER."""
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
    """The planner takes a match of ``.*`` for a test that is false of a null."""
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
    """Lance's parser goes through a ``CAST(`` twice when it fails, and so doubles its work at each level."""
    if scope.is_lance and function == "CAST":
        return f"{term.operand()}::{type_name}"
    return f"{function}({term.text} AS {type_name})"


def _kept(term: Term) -> Term:
    """Beside a constant, the planner would drop a cast that loses digits."""
    return Term(f"nullif({term.text}, NULL)", term.type)


def _rounded(scope: Scope, term: Term) -> Term:
    """As PostgreSQL's cast to a whole number: a decimal's half goes away from zero, and a float's to the even side."""
    if pa.types.is_decimal(term.type):
        return Term(f"round({term.text})", term.type)
    if not pa.types.is_floating(term.type):
        return term
    if scope.is_lance and _HALF in term.text:
        raise InvalidInput("The expression casts floats to whole numbers inside one another. Use a SQL statement.")
    value = converted(term, pa.float64()).repeatable()
    return Term(f"round({value}) - signum({value}) * (abs({value} {_HALF}", pa.float64(), Level.SUM)


def _as_moment(term: Term, name: str, *, is_lenient: bool) -> Term | None:
    """A timestamp has microseconds unless it needs more, as nanoseconds end in the year 2262."""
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
