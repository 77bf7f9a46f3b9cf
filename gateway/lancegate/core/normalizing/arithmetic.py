"""Arithmetic that is exact for whole numbers and decimals, fails rather than wraps around, and has one NaN."""

import decimal
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa

from lancegate.core.arrow.columns import is_number
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.effort import LONG_CHAIN
from lancegate.core.normalizing import literals
from lancegate.core.normalizing.literals import MAX_DIGITS, is_exact
from lancegate.core.normalizing.terms import Level, Scope, Term, converted, typed

LEVELS = {"+": Level.SUM, "-": Level.SUM, "*": Level.PRODUCT, "/": Level.PRODUCT, "%": Level.PRODUCT}

_LONGEST_IN_ORDER = 256  # Lance's planning time is quadratic in a chain's length
_QUOTIENT_SCALE, _ADDED_BY_DIVISION = 16, 4
_EXACTLY = decimal.Context(prec=MAX_DIGITS, traps=[])
_FOLDS = {"+": _EXACTLY.add, "-": _EXACTLY.subtract, "*": _EXACTLY.multiply}
WIDE = pa.decimal128(20, 0)

Step = tuple[str, Term]


def chain(scope: Scope, first: Term, steps: Sequence[Step]) -> Term:
    """Combine operators of equal precedence from left to right. A long chain is balanced, if that keeps its value."""
    if scope.is_lance and len(steps) > LONG_CHAIN:
        operators, terms = {operator for operator, _ in steps}, [first, *(term for _, term in steps)]
        is_arithmetic = operators <= {"+", "-"} or operators == {"*"}
        if operators == {"||"} or (is_arithmetic and all(is_exact(term.type) for term in terms)):
            return _halves(scope, [("+", first), *steps])
        if len(steps) > _LONGEST_IN_ORDER:
            raise InvalidInput(
                f"The expression would take too long to plan. It has a chain of over {_LONGEST_IN_ORDER} operators "
                "that must be worked out in order, as those on floats are. Use a SQL statement."
            )
    for operator, term in steps:
        first = scope.finished(combined(scope, operator, first, term))
    return first


def _halves(scope: Scope, steps: Sequence[Step]) -> Term:
    """Combine the steps as a balanced tree. The first step's operator is ignored."""
    if len(steps) == 1:
        return steps[0][1]
    left, right = steps[: len(steps) // 2], steps[len(steps) // 2 :]
    if (operator := right[0][0]) == "-":
        right = [("+" if sign == "-" else "-", term) for sign, term in right]
    return combined(scope, operator, _halves(scope, left), _halves(scope, right))


def _written(operator: str, left: Term, right: Term, kind: pa.DataType) -> Term:
    level = LEVELS[operator]
    return Term(f"{left.operand(level)} {operator} {right.operand(Level(level + 1))}", kind, level)


def combined(scope: Scope, operator: str, left: Term, right: Term) -> Term:
    if operator == "^":  # a power in PostgreSQL, and an exclusive or in DataFusion
        raise InvalidInput("The operator ^ is not supported. For a power, write power(a, b).")
    if operator not in LEVELS:
        first = left.text if left.joined_by == operator else left.operand()
        kinds = [left.type, right.type]
        text, level = f"{first} {operator} {right.operand()}", Level.OTHER if operator == "||" else Level.NOT
        return Term(text, lambda: scope.result_type(f"c0 {operator} c1", kinds), level, joined_by=operator)
    if not (is_number(left.type) and is_number(right.type)):
        if operator == "-" and pa.types.is_timestamp(left.type) and pa.types.is_timestamp(right.type):
            left, right = literals.alike([left, right])
        kinds = [left.type, right.type]
        return _written(operator, left, right, lambda: scope.result_type(f"c0 {operator} c1", kinds))
    if folded := _folded(operator, left, right):
        return folded
    if pa.types.is_integer(left.type) and pa.types.is_integer(right.type):
        return _of_integers(operator, left, right)
    if any(pa.types.is_floating(term.type) and not term.exact for term in (left, right)):
        return _floating(operator, left, right)
    if pa.types.is_decimal(left.type) or pa.types.is_decimal(right.type):
        return _decimal(operator, left, right) or _floating(operator, left, right)
    exact = None if operator == "/" else _decimal(operator, left, right)
    return replace(_floating(operator, left, right), exact=exact)


def _folded(operator: str, left: Term, right: Term) -> Term | None:
    """Fold two literals into one, which can then take the type of its context. None if they cannot be folded."""
    if operator not in _FOLDS or not (isinstance(left.constant, Decimal) and isinstance(right.constant, Decimal)):
        return None
    if not all(pa.types.is_integer(term.type) or term.exact for term in (left, right)):
        return None
    text = f"{_FOLDS[operator](left.constant, right.constant):f}"
    return literals.number(f"{text}.0" if (left.exact or right.exact) and "." not in text else text)


def _bound(term: Term) -> int:
    return 2**term.type.bit_width if term.bound is None else term.bound


def _of_integers(operator: str, left: Term, right: Term) -> Term:
    """Compute in 64 bits if the result must fit, and otherwise as a decimal, whose cast back fails on overflow."""
    is_unsigned = pa.uint64() in (left.type, right.type)
    if operator in "/%":
        if is_unsigned:  # with a signed operand, the result would become a decimal and keep its fraction
            return _written(operator, converted(left, pa.uint64()), converted(right, pa.uint64()), pa.uint64())
        return _written(operator, converted(left, pa.int64()), right, pa.int64())
    bound = min(_bound(left) * _bound(right) if operator == "*" else _bound(left) + _bound(right), 2**64)
    if bound < 2**63:
        return replace(
            _written(operator, converted(left, pa.int64()), converted(right, pa.int64()), pa.int64()), bound=bound
        )
    wide = _written(operator, left.unchecked or converted(left, WIDE), right.unchecked or right, WIDE)
    if is_unsigned:
        return replace(wide, kind=pa.decimal128(MAX_DIGITS, 0))
    return replace(typed(wide.text, pa.int64()), unchecked=wide)


def _decimal(operator: str, left: Term, right: Term) -> Term | None:
    """The operation on decimals, or None if the result would need too many digits after the point."""
    left, right = (term.exact or term for term in (left, right))
    left, right = (converted(term, WIDE) if pa.types.is_integer(term.type) else term for term in (left, right))
    scale = max(left.type.scale, right.type.scale)
    if operator == "*":
        scale = left.type.scale + right.type.scale
    elif operator == "/":
        scale = max(_QUOTIENT_SCALE, left.type.scale + _ADDED_BY_DIVISION)
        if left.type.bit_width <= 128 and scale <= MAX_DIGITS:
            left = converted(left, pa.decimal128(MAX_DIGITS, scale - _ADDED_BY_DIVISION))
        else:
            scale = left.type.scale + _ADDED_BY_DIVISION
    if 256 in (left.type.bit_width, right.type.bit_width):
        return _written(operator, left, right, pa.decimal256(76, scale))
    return _written(operator, left, right, pa.decimal128(MAX_DIGITS, scale)) if scale <= 30 else None


def _floating(operator: str, left: Term, right: Term) -> Term:
    sides = [term.unchecked if term.unchecked and pa.types.is_floating(term.type) else term for term in (left, right)]
    if not any(pa.types.is_floating(term.type) and not term.exact for term in sides):
        sides = [replace(term, exact=None) if term.exact else converted(term, pa.float64()) for term in sides]
    one, other = literals.alike(sides)
    kind = one.type if one.type == other.type else pa.float64()
    return with_one_nan(_written(operator, one, other, kind))


def with_one_nan(term: Term) -> Term:
    """Make every NaN positive. A computed NaN may be negative, and DataFusion would sort it below every number."""
    if not pa.types.is_floating(term.type):
        return term
    nan = typed("'NaN'", term.type)
    return Term(f"nanvl({term.text}, {nan.text})", term.type, unchecked=term)


def negative(term: Term) -> Term:
    if isinstance(term.constant, Decimal) and term.text[0] in "-.0123456789":
        return literals.number(term.text[1:] if term.text[0] == "-" else f"-{term.text}")
    if pa.types.is_integer(term.type):
        return _of_integers("-", literals.number("0"), term)
    result = Term(f"-{term.operand()}", term.type, Level.SIGN)
    return replace(with_one_nan(result), exact=negative(term.exact) if term.exact else None)
