"""Comparisons, lists and logic, in forms that keep SQL's three truth values.

The planner that Lance and DataFusion share merges the lists of one column as sets, with no thought for nulls or for
items that are not constants, and makes such lists of ``a = 1 OR a = 2`` too. So NOT is moved inwards, and a condition
has two texts. ``as_filter`` is for where false and unknown come to the same, and any merging leaves it right. The
other hides each list from the planner.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

from lancegate.core.arrow.columns import is_binary, is_text
from lancegate.core.normalizing import literals
from lancegate.core.normalizing.aggregates import extreme
from lancegate.core.normalizing.arithmetic import with_one_nan
from lancegate.core.normalizing.terms import Level, Scope, Subquery, Term

OPPOSITE = {"=": "!=", "!=": "=", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
_UNKNOWN = "CAST(NULL AS boolean)"
_DEEP = 4  # levels of AND and OR
_SIDE = Level.BIT_OR  # the lowest precedence that needs no brackets beside a comparison


def pair(text: str, opposite: str, level: Level = Level.COMPARISON) -> Term:
    """A condition, from its text and that of its negation."""
    return Term(text, pa.bool_(), level, opposite=Term(opposite, pa.bool_(), level))


def _unknown() -> Term:
    return Term(_UNKNOWN, pa.bool_(), as_filter="false", opposite=Term(_UNKNOWN, pa.bool_(), as_filter="false"))


def hidden(text: str) -> str:
    """Wrap a condition in a call that keeps its truth value but that the planner cannot see through."""
    return f"nullif({text}, {_UNKNOWN})"


def guarded(text: str, opposite: str) -> Term:
    """A term for an IN list, or for what the planner may turn into one. Only its ``as_filter`` is not ``hidden``."""
    return Term(hidden(text), pa.bool_(), as_filter=text, opposite=Term(hidden(opposite), pa.bool_()))


def as_filter(term: Term) -> str:
    return term.as_filter or term.text


def truth(term: Term) -> Term:
    """The term as a condition. ``regexp_match`` becomes ``regexp_like``, as Lance makes the former false for a null."""
    if term.level is Level.ATOM and term.text[:13].lower() == "regexp_match(":
        return guarded(text := f"regexp_like({term.text[13:]}", f"NOT {text}")
    return _unknown() if term.is_null else term


def negated(term: Term) -> Term:
    term = truth(term)
    if term.parts:
        return joined("AND" if term.joined_by == "OR" else "OR", [negated(part) for part in term.parts])
    if term.opposite:
        return replace(term.opposite, opposite=term)
    if term.level is Level.ATOM:
        return Term(f"NOT {term.text}", pa.bool_(), Level.NOT, opposite=term)
    return Term(f"{term.operand()} = false", pa.bool_(), Level.COMPARISON, opposite=term)


def joined(operator: str, terms: Sequence[Term]) -> Term:
    parts = [part for term in terms for part in (term.parts if term.joined_by == operator else [truth(term)])]
    if (depth := max(part.depth for part in parts) + 1) > _DEEP:
        # Put the deepest part first: Lance's parser allows 50 levels of recursion, and the first part uses none.
        parts.sort(key=lambda part: -part.depth)
    text = f" {operator} ".join(part.operand(Level.NOT) for part in parts)
    plain = f" {operator} ".join(
        f"({as_filter(each)})" if each.joined_by == "OR" else as_filter(each) for each in parts
    )
    text, level = (hidden(text), Level.ATOM) if operator == "OR" else (text, Level.AND)
    return Term(text, pa.bool_(), level, as_filter=plain, parts=tuple(parts), joined_by=operator, depth=depth)


def _same_unless_null(subject: Term, *, answer: bool) -> Term:
    """A condition that is unknown where ``subject`` is null, and ``answer`` everywhere else."""
    never, always = f"nullif({subject.operand()} IS NULL, true)", f"nullif({subject.operand()} IS NOT NULL, false)"
    return pair(always, never, Level.ATOM) if answer else pair(never, always, Level.ATOM)


def _plain(operator: str, left: Term, right: Term) -> Term:
    one, other = left.operand(_SIDE), right.operand(_SIDE)
    return pair(f"{one} {operator} {other}", f"{one} {OPPOSITE[operator]} {other}")


def _takes(scope: Scope, subject: Term, term: Term) -> bool:
    """Whether ``term`` is a constant to cast to the subject's type. In a filter, text is never cast to an integer."""
    if term.constant is None or subject.constant is not None:
        return False
    return not (scope.is_lance and is_text(term.type) and pa.types.is_integer(subject.type))


def comparable(terms: Sequence[Term]) -> list[Term]:
    return [term.exact or term for term in literals.alike(terms)]


def compared(scope: Scope, operator: str, left: Term, right: Term) -> Term:
    """A comparison. A constant is cast to the other side's type, so that an index can be used.

    If that rounds the constant, the operator is adjusted to make up for it.
    """
    if left.constant is not None and right.constant is None:
        operator, left, right = _MIRRORED.get(operator, operator), right, left
    if right.kind == pa.bool_():
        left = truth(left)
    subject = left.exact or left
    if not _takes(scope, subject, right) or (value := literals.value_for(right, kind := subject.type)) is None:
        is_text_test = isinstance(right.constant, str) and left.constant is None
        return _plain(operator, *([left, right] if is_text_test else comparable([left, right])))
    if isinstance(value, Decimal) and pa.types.is_floating(kind):
        if not value and operator in ("=", "!="):
            found = within(scope, left, [right])
            return found if operator == "=" else negated(found)
        return _plain(operator, left, literals.as_float(value, kind))
    count, possible = literals.steps(value, kind), literals.step_range(kind)
    floor = math.floor(count)
    if floor not in possible or (floor != count and operator in ("=", "!=")):
        is_true = operator == "!=" or operator in (("<", "<=") if floor >= possible.stop else (">", ">="))
        return _same_unless_null(subject, answer=is_true)
    if floor != count:
        operator = "<=" if "<" in operator else ">"
    return _plain(operator, subject, literals.of_steps(floor, kind))


def distinct(scope: Scope, left: Term, right: Term) -> Term:
    if left.constant is not None or right.constant is not None:
        same = compared(scope, "=", left, right).operand()
        return pair(f"{same} IS NOT TRUE", f"{same} IS TRUE", Level.IS)
    one, other = (unsigned_zero(term).operand(_SIDE) for term in comparable([left, right]))
    # Without brackets, the parser would read everything that follows as the right operand.
    return pair(f"({one} IS DISTINCT FROM {other})", f"({one} IS NOT DISTINCT FROM {other})", Level.ATOM)


def unsigned_zero(term: Term) -> Term:
    """Turn -0.0 into 0.0 and every NaN into the same NaN, for places where the engine would tell them apart."""
    if not pa.types.is_floating(term.type) or term.exact:
        return term
    zero = literals.as_float(Decimal(0), term.type)
    return with_one_nan(Term(f"{term.operand(Level.SUM)} + {zero.text}", term.type, Level.SUM))


def between(scope: Scope, subject: Term, low: Term, high: Term) -> Term:
    subject.repeatable(in_lance=scope.is_lance)
    return joined("AND", [compared(scope, ">=", subject, low), compared(scope, "<=", subject, high)])


def _needs_no_fitting(kind: pa.DataType, item: Term) -> bool:
    return not pa.types.is_floating(kind) and (item.type == kind or is_binary(kind))


def within(scope: Scope, subject: Term, items: Sequence[Term]) -> Term:
    texts, others = [], []
    exact = subject.exact or subject
    for item in items:
        if item.is_fixed and _needs_no_fitting(exact.type, item):
            texts.append(item.text)
        elif item.is_null or not _takes(scope, exact, item):
            others.append(item)
        elif (value := literals.value_for(item, kind := exact.type)) is None:
            texts.append(item.text)
        elif isinstance(value, Decimal) and pa.types.is_floating(kind):
            texts += [
                literals.as_float(each, kind).text for each in ([value] if value else [value, value.copy_negate()])
            ]
        elif (count := literals.steps(value, kind)).denominator == 1 and int(count) in literals.step_range(kind):
            # Beside a decimal column, Lance reads a plain number exactly, and much faster than a cast.
            is_plain = scope.is_lance and subject.column and pa.types.is_decimal128(kind)
            texts.append(f"{value:f}" if is_plain else literals.of_steps(int(count), kind).text)
    tests = [among(exact, ", ".join(texts)) if texts else _same_unless_null(exact, answer=False)]
    if any(item.is_null for item in others):
        tests.append(_unknown())
    if others := [item for item in others if not item.is_null]:
        subject.repeatable(in_lance=scope.is_lance)
        *sides, side = map(unsigned_zero, comparable([*others, subject]))
        listed = ", ".join(each.text for each in sides)
        one = side.operand(_SIDE)
        tests = [
            *tests[not texts :],
            pair(hidden(f"{one} IN ({listed})"), hidden(f"{one} NOT IN ({listed})"), Level.ATOM),
        ]
    return joined("OR", tests) if len(tests) > 1 else tests[0]


def among(subject: Term, constants: str) -> Term:
    """``subject IN (constants)``. The constants must not be null, and must have the subject's type."""
    text = subject.operand(_SIDE)
    inside, outside = f"{text} IN ({constants})", f"{text} NOT IN ({constants})"
    known = f"{outside} AND {text} IS NOT NULL" if subject.column else None
    opposite = Term(hidden(outside), pa.bool_(), as_filter=known)
    return Term(hidden(inside), pa.bool_(), as_filter=inside, opposite=opposite)


def in_query(subject: Term, operator: str, query: Subquery) -> Term:
    """``subject operator ANY (query)``. DataFusion's joins only say whether a row matches, and never "unknown"."""
    left, right = comparable([subject, query.value])
    side, null = left.operand(_SIDE), f"{subject.repeatable()} IS NULL"
    if operator == "=":
        found = f"{side} IN {query.select(right.text, None)}"
    else:
        ends = [is_least for is_least, sign in ((True, ">"), (False, "<")) if sign in operator or operator == "!="]
        tests = (f"{side} {operator} {query.select(extreme(right, is_least=each), None)}" for each in ends)
        found = f"({' OR '.join(tests)})"
    if query.is_correlated:
        nulls, any_row = query.select("1", f"{query.value.operand()} IS NULL"), query.select("1", None)
        is_known = f"NOT EXISTS {nulls} AND (NOT {null} OR NOT EXISTS {any_row})"
    else:
        sureness = f"CASE count(*) WHEN 0 THEN 2 WHEN count({query.value.text}) THEN 1 ELSE 0 END"
        is_known = f"{query.select(sureness, None)} > CAST({null} AS int)"
    missing = f"({found}) IS NOT TRUE AND {is_known}"
    opposite = Term(f"CASE WHEN {found} THEN false WHEN {is_known} THEN true END", pa.bool_(), as_filter=missing)
    text = f"CASE WHEN {found} THEN true WHEN {is_known} THEN false END"
    return Term(text, pa.bool_(), as_filter=found, opposite=opposite)
