"""Gives an expression a form that Lance can take, if it is very deep or long, or takes rightly, if it is a row filter.

Lance's parser gives up after 50 steps of recursion, of which ``a AND (…)`` takes two. Its planner takes time by the
square of the length of a chain such as ``a + b + c``.
"""

from collections.abc import Callable
from typing import NamedTuple

from lancegate.core.tokens import Group, Item, Kind, Token, flattened, split, word

LONG_CHAIN = 64

_OPPOSITE = {"AND": "OR", "OR": "AND", "+": "-", "-": "+"}
# From the loosest operators to the tightest. Each of these chains has the same value however it is bracketed.
_CHAINS = (("+", "-"), ("*",), ("||",))
_LOOSER = {",", "=", "==", "!=", "<>", "<", "<=", ">", ">=", "AND", "OR", "NOT", "IS", "IN", "BETWEEN", "LIKE", "AS"}
# Within these, AND and OR do not simply join conditions.
_NOT_LOGIC = {",", "AS", "CASE", "DISTINCT", "FROM", "SELECT"}
_IN_CONSTANTS = {Kind.STRING, Kind.NUMBER, Kind.BYTES, Kind.SYMBOL}


class _Condition(NamedTuple):
    items: list[Item]
    depth: int
    parts: tuple["_Condition", ...] = ()
    joined_by: str = ""


def regrouped(items: list[Item]) -> list[Item]:
    return _condition(items, list, is_negated=False).items


def with_lists_apart(items: list[Item]) -> list[Item]:
    """A filter that admits the same rows, and whose lists the planner cannot merge wrongly.

    It merges the lists of one column as sets, with no thought for nulls or for items that are columns. So
    ``a NOT IN (1, 2) OR a NOT IN (3, 4)`` would admit a null, and ``a NOT IN (b, c)`` would vanish beside a caller's
    ``a IN (1, 2)``. It does not look inside ``IS TRUE``.
    """
    return _condition(items, _kept_apart, is_negated=False).items


def _kept_apart(test: list[Item]) -> list[Item]:
    """A plain list of constants stays as it is, for an index to answer: merging can only take items from it."""
    match test:
        case [Group([*value, Token() as operator, Group(listed)])] if word(operator) == "IN":
            is_plain = {"NOT", "IN", "OR"}.isdisjoint(map(word, flattened(value)))
            if is_plain and all(isinstance(each, Token) and each.kind in _IN_CONSTANTS for each in listed):
                return test
    if {"IN", "OR"}.isdisjoint(map(word, flattened(test))):  # the planner makes a list of ``a = 1 OR a = 2`` too
        return test
    return [Group([Group(test), Token(Kind.WORD, "IS"), Token(Kind.WORD, "TRUE")])]


def _condition(items: list[Item], finish: Callable[[list[Item]], list[Item]], *, is_negated: bool) -> _Condition:
    """NOT moves inwards by De Morgan's laws, which hold for nulls too. ``finish`` gets each test that is left."""
    if _NOT_LOGIC.isdisjoint(map(word, items)):
        for operator in ("OR", "AND"):
            if len(runs := split(items, operator)) > 1 and all(runs):
                parts = [_condition(run, finish, is_negated=is_negated) for run in runs]
                return _joined(parts, _OPPOSITE[operator] if is_negated else operator)
        nots = next((count for count, item in enumerate(items) if word(item) != "NOT"), 0)
        if nots:
            return _condition(items[nots:], finish, is_negated=is_negated != bool(nots % 2))
        if (inner := _inside(items)) is not None:
            return _condition(inner, finish, is_negated=is_negated)
    value: list[Item] = [Group(_value(items))]
    return _Condition(finish([Token(Kind.WORD, "NOT"), *value] if is_negated else value), 0)


def _joined(conditions: list[_Condition], operator: str) -> _Condition:
    """The deepest goes first, where it costs the parser no step. AND binds tighter than OR, so needs no brackets."""
    parts = [part for each in conditions for part in (each.parts if each.joined_by == operator else [each])]
    parts.sort(key=lambda part: -part.depth)
    items: list[Item] = []
    for part in parts:
        items += [Token(Kind.WORD, operator), *([Group(part.items)] if part.joined_by == "OR" else part.items)]
    return _Condition(items[1:], parts[0].depth + 1, tuple(parts), operator)


def _inside(items: list[Item]) -> list[Item] | None:
    """What is in the round brackets, if they are all that there is and hold no list."""
    match items:
        case [Group(inner, "()")] if inner and "," not in map(word, inner):
            return inner
    return None


def _value(items: list[Item]) -> list[Item]:
    while (inner := _inside(items)) is not None:
        items = inner
    result: list[Item] = []
    run: list[Item] = []
    for item in items:
        if word(item) in _LOOSER and not (run and word(run[-1]) == "."):
            result += [*_balanced(run), item]
            run = []
        else:
            run.append(Group(_value(item.items), item.brackets) if isinstance(item, Group) else item)
    return result + _balanced(run)


def _balanced(run: list[Item]) -> list[Item]:
    """A long chain as a tree of halves. A run with any operator whose place is not certain is left as it is."""
    if len(run) <= 2 * LONG_CHAIN:
        return run
    operators = {position: word(item) for position, item in enumerate(run) if _is_operator(run, position)}
    present = set(operators.values())
    for chain in _CHAINS:
        tighter = {"*", "/", "%"} if "+" in chain else set()
        places = [position for position, operator in operators.items() if operator in chain]
        if len(places) > LONG_CHAIN and present <= {*chain, *tighter}:
            bounds = zip([-1, *places], [*places, len(run)], strict=True)
            return _halves([(operators.get(start, chain[0]), run[start + 1 : end]) for start, end in bounds])
    return run


def _is_operator(run: list[Item], position: int) -> bool:
    """A word or symbol that follows a value, other than a part of that value."""
    before = run[position - 1]
    follows_value = position > 0 and (isinstance(before, Group) or before.kind is not Kind.SYMBOL)
    return follows_value and word(run[position]) not in ("", ".", "::")


def _halves(terms: list[tuple[str, list[Item]]]) -> list[Item]:
    """Each term comes with the operator before it, which for the first is of no account."""
    if len(terms) == 1:
        return terms[0][1]
    left, right = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    operator = right[0][0]
    if operator == "-":
        right = [(_OPPOSITE[sign], term) for sign, term in right]
    return [*_halves(left), Token(Kind.SYMBOL, operator), Group(_halves(right))]
