"""Refuses a short expression that would take Lance hours or all memory.

Lance runs in the web server's own process, where nothing can stop it, so the cost is judged beforehand.
"""

from typing import NamedTuple

from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.tokens import Group, Item, Kind, Token, split, word

MAX_EFFORT = 30_000  # in visits to an operator or a call, each of which takes the planner some tens of microseconds
MAX_GROWTH = 100_000  # the most characters or items that an expression may produce for each one in its input

# A chain with more of the operators below is planned as a balanced tree, or refused when it is normalized.
LONG_CHAIN = 64

_HALVED, _HALVINGS = ("+", "-", "*", "||"), 10
_PLAIN_TOKEN = 1 / 1024
# How many times a call's arguments are processed. The parser reads these again as plain calls when they fail.
_REPEATS = dict.fromkeys(
    (
        *("ARRAY", "CAST", "CEIL", "CONVERT", "EXISTS", "EXTRACT", "FLOOR", "MAP", "MATCH", "OVERLAY"),
        *("SAFE_CAST", "STRUCT", "SUBSTR", "SUBSTRING", "TRY_CAST", "LOCALTIME", "LOCALTIMESTAMP"),
        *("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"),
    ),
    2,
) | {"POSITION": 3}
# The planner writes out each argument of these functions twice, except the last.
_CHOICES = ("COALESCE", "IFNULL", "NVL")
# Functions that make a value of any size, each with the index of the argument that sets the size.
_SIZED = dict.fromkeys(("REPEAT", "LPAD", "RPAD", "ARRAY_REPEAT", "LIST_REPEAT", "ARRAY_RESIZE", "LIST_RESIZE"), 1)
_RANGES = ("RANGE", "GENERATE_SERIES")
# Functions that insert one argument at many places in their first, each with the index of the inserted argument.
_INSERTING = {"REPLACE": 2, "REGEXP_REPLACE": 2} | dict.fromkeys(
    ("ARRAY_TO_STRING", "ARRAY_JOIN", "LIST_TO_STRING", "LIST_JOIN"), 1
)


class _Cost(NamedTuple):
    size: float  # the operators and calls, once Lance has written them all out
    effort: float  # the sum of the sizes of all their subtrees
    growth: float = 1


def check_effort(items: list[Item]) -> None:
    if _of_list(items).effort > MAX_EFFORT:
        raise InvalidInput(
            "The expression would take too long to plan. It has too many calls, a long chain of operators other than "
            "AND, OR, +, -, * or ||, or CAST, COALESCE, BETWEEN or the like many levels inside one another."
        )


def _of_list(items: list[Item]) -> _Cost:
    size, effort, growth = len(items) * _PLAIN_TOKEN, 0.0, 1.0
    for run in split(items, ",", "AND", "OR"):
        if len(run) > 1 or (run and isinstance(run[0], Group)):
            cost = _of_run(run)
            size, effort, growth = size + cost.size, effort + cost.effort, growth + cost.growth - 1
    return _Cost(size, effort, _bounded(growth))


def _of_run(run: list[Item]) -> _Cost:
    size, effort, growth, chained = 0.0, 0.0, 1.0, 0
    for position, item in enumerate(run):
        before = run[position - 1] if position else None
        if isinstance(item, Group):
            is_call = isinstance(before, Token) and before.kind in (Kind.WORD, Kind.BACKTICKED)
            is_call = is_call and word(run[position - 1]) not in ("IN", "NOT")
            cost = _of_call(before.value.upper(), item) if isinstance(before, Token) and is_call else None
            cost = cost or _of_list(item.items)
            size, effort, growth = size + cost.size, effort + cost.effort, growth + cost.growth - 1
        elif word(item) == "IN":
            size *= 2
        elif word(item) == "BETWEEN":
            size = 3 * size + 1
            effort += size
        elif before is not None and item.kind is Kind.SYMBOL and item.text not in (".", "::"):
            size += 1
            chained += item.text in _HALVED
            effort += min(size, _HALVINGS) if item.text in _HALVED and chained > LONG_CHAIN else size
    return _Cost(size, effort, growth)


def _of_call(name: str, group: Group) -> _Cost:
    inner = _of_list(group.items) if name not in _CHOICES else _of_choice(split(group.items, ","))
    size = inner.size * _REPEATS.get(name, 1) + 1
    return _Cost(size, inner.effort + size, _bounded(inner.growth * _growth(name, group, inner.growth)))


def _bounded(growth: float) -> float:
    if growth > MAX_GROWTH:
        raise InvalidInput(f"The expression would make over {MAX_GROWTH} characters or items. Use a SQL statement.")
    return growth


def _of_choice(arguments: list[list[Item]]) -> _Cost:
    costs = [_of_list(argument) for argument in arguments]
    size = 2 * sum(cost.size for cost in costs) - costs[-1].size
    return _Cost(size, sum(cost.effort for cost in costs), max(cost.growth for cost in costs))


def _growth(name: str, group: Group, inner: float) -> float:
    """By how much the call can multiply the size of what it is given."""
    if name not in _SIZED and name not in _RANGES and name not in _INSERTING:
        return 1
    arguments = split(group.items, ",")
    if name in _RANGES:
        return max(sum(_count(name, argument) for argument in arguments[:2]), 1)
    if len(arguments) <= (_SIZED.get(name) or _INSERTING[name]):
        return 1  # Lance refuses it
    if name in _SIZED:
        if len(arguments[1]) > 1:  # DataFusion's lpad and rpad treat a negative size as a huge one
            raise InvalidInput(f"Give {name.lower()} its size as a plain number, 0 or more, or use a SQL statement.")
        return max(_count(name, arguments[1]), 1) * (1 if "PAD" in name else _longest_text(group.items))
    match arguments[_INSERTING[name]]:
        case [Token(Kind.STRING | Kind.DOUBLE_QUOTED)] as inserted:
            replaced = _longest_text(arguments[1]) if name == "REPLACE" and len(arguments[1]) == 1 else 1
            return max(_longest_text(inserted) / replaced, 1)
    return inner * _longest_text(group.items) * 2


def _count(name: str, argument: list[Item]) -> float:
    match argument:
        case [Token(Kind.NUMBER, digits)] | [Token(_, "-"), Token(Kind.NUMBER, digits)]:
            return float(digits)
    raise InvalidInput(f"Give {name.lower()} its size as a plain number, or use a SQL statement.")


def _longest_text(items: list[Item]) -> int:
    lengths = (
        _longest_text(item.items) if isinstance(item, Group) else len(item.value)
        for item in items
        if isinstance(item, Group) or item.kind in (Kind.STRING, Kind.DOUBLE_QUOTED, Kind.BYTES)
    )
    return max([1, *lengths])
