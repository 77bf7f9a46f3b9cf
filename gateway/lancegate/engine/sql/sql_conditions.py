"""The conditions that DataFusion hands to a scan, as Lance filter text or as a test of Arrow rows.

DataFusion gives them as a PyArrow expression and does not test them again. PyArrow cannot take an expression apart,
so its serialized form is read, and the result is trusted only if it builds the same expression again.
"""

import functools
import math
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.arrow.columns import is_text
from lancegate.core.expressions.quoting import quote_column, quote_string

_STEP = re.compile(r"^(call|field_ref|literal|options|end): '(.*)'$", re.MULTILINE)
_INFIX: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "and_kleene": ("AND", operator.and_),
    "or_kleene": ("OR", operator.or_),
    "equal": ("=", operator.eq),
    "not_equal": ("!=", operator.ne),
    "less": ("<", operator.lt),
    "less_equal": ("<=", operator.le),
    "greater": (">", operator.gt),
    "greater_equal": (">=", operator.ge),
}
_UNARY: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "invert": ("NOT {}", operator.invert),
    "is_null": ("{} IS NULL", pc.Expression.is_null),
    "is_valid": ("{} IS NOT NULL", pc.Expression.is_valid),
}
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


@dataclass(frozen=True)
class Condition:
    """One of the conditions that a row must all pass."""

    test: pc.Expression
    columns: frozenset[str]
    text: str | None  # None if Lance might read it in another sense


@dataclass(frozen=True)
class _Node:
    given: pc.Expression
    condition: Condition
    parts: tuple["_Node", ...] = ()  # of an AND
    is_float: bool = False


def split_conditions(expression: pc.Expression | None, schema: pa.Schema) -> list[Condition] | None:
    """Splits the expression at its ANDs. None if it is not understood or PyArrow cannot test it, as with lists."""
    if expression is None:
        return []
    try:
        if (data := expression.__reduce__()[1][0]) is None:
            return None
        stored = pa.ipc.open_file(data)
        listing = stored.schema.to_string(truncate_metadata=False).rpartition("-- schema metadata --")[2]
        steps = iter(_STEP.findall(listing))
        root = _read(next(steps), steps, stored.get_batch(0), schema)
        tested = [schema.field(name) for name in root.condition.columns]
        if not tested or not root.given.equals(expression):
            return None
        if not all(pa.types.is_integer(field.type) or pa.types.is_string(field.type) for field in tested):
            pa.schema(tested).empty_table().filter(root.condition.test)
    except (KeyError, IndexError, ValueError, StopIteration, pa.ArrowException):
        return None
    return list(_conjuncts(root))


def _conjuncts(node: _Node) -> Iterator[Condition]:
    if not node.parts:
        yield node.condition
    for part in node.parts:
        yield from _conjuncts(part)


def _read(step: tuple[str, str], steps: Iterator[tuple[str, str]], values: pa.RecordBatch, schema: pa.Schema) -> _Node:
    kind, name = step
    if kind == "field_ref":
        condition = Condition(pc.field(name), frozenset([name]), quote_column(name))
        return _Node(pc.field(name), condition, is_float=pa.types.is_floating(schema.field(name).type))
    if kind == "literal":
        value = values.column(int(name))[0]
        return _Node(pc.scalar(value), Condition(pc.scalar(value), frozenset(), literal_text(value)))
    arguments, options = [], None
    while (step := next(steps))[0] != "end":
        if step[0] == "options":
            options = values.column(int(step[1]))[0]
        else:
            arguments.append(_read(step, steps, values, schema))
    if name == "is_in" and options is not None:
        return _membership(arguments[0], options["value_set"].values)
    form, build = _UNARY.get(name) or (f"{{}} {_INFIX[name][0]} {{}}", _INFIX[name][1])
    inner = [each.condition for each in arguments]
    texts = [each.text for each in inner]
    tests = [each.test for each in inner]
    condition = Condition(
        _of_floats(name, *tests) if name in _INFIX and any(each.is_float for each in arguments) else build(*tests),
        functools.reduce(operator.or_, (each.columns for each in inner)),
        None if None in texts else f"({form.format(*texts)})",
    )
    return _Node(build(*(each.given for each in arguments)), condition, (*arguments,) if name == "and_kleene" else ())


def _of_floats(name: str, left: pc.Expression, right: pc.Expression) -> pc.Expression:
    """Compares floats as SQL does: NaN equals itself and is above all numbers. In PyArrow it compares as false."""
    same = (left == right) | (pc.is_nan(left) & pc.is_nan(right))
    above = (left > right) | (pc.is_nan(left) & ~pc.is_nan(right))
    below = (left < right) | (pc.is_nan(right) & ~pc.is_nan(left))
    tests = {"equal": same, "greater": above, "less": below}
    return (tests | {"not_equal": ~same, "less_equal": ~above, "greater_equal": ~below})[name]


def _membership(subject: _Node, members: pa.Array) -> _Node:
    """Builds an IN test with SQL's nulls. PyArrow's ``isin`` is never null, so it would let nulls pass ``NOT IN``."""
    inner, unknown = subject.condition, pa.scalar(None, pa.bool_())
    found = pc.if_else(inner.test.isin(members.drop_null()), True, unknown if members.null_count else False)
    texts = [literal_text(member) for member in members]
    text = None if None in (inner.text, *texts) else f"({inner.text} IN ({', '.join(map(str, texts))}))"
    return _Node(
        subject.given.isin(members), Condition(pc.if_else(inner.test.is_null(), unknown, found), inner.columns, text)
    )


def literal_text(value: pa.Scalar) -> str | None:
    """The value as a literal that Lance reads exactly, if it has one."""
    kind = value.type
    if not value.is_valid:
        return None
    if pa.types.is_boolean(kind):
        return str(value.as_py()).lower()
    if pa.types.is_integer(kind):
        return str(value.as_py()) if abs(value.as_py()) < 2**63 else None
    if pa.types.is_float32(kind) or pa.types.is_float64(kind):
        return repr(value.as_py()) if math.isfinite(value.as_py()) else None
    if is_text(kind):
        return None if "\0" in value.as_py() else quote_string(value.as_py())
    if pa.types.is_date32(kind):
        return f"date '{value.cast(pa.string())}'"
    if pa.types.is_decimal(kind):
        return f"{value.as_py():f}"
    if pa.types.is_timestamp(kind):
        clock = value.cast(pa.timestamp(kind.unit)).cast(pa.string())
        return f"timestamp({_DIGITS[kind.unit]}) '{clock}{'Z' if kind.tz else ''}'"
    return None
