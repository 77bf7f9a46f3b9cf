"""Tuple comparisons, such as ``(a, b) IN (…)``. DataFusion's own treat a null as an ordinary value."""

from collections.abc import Sequence
from dataclasses import replace

from lancegate.core.errors import InvalidInput
from lancegate.core.normalizing.conditions import compared, hidden, joined, negated, pair
from lancegate.core.normalizing.terms import Level, Scope, Term

_LONGEST_CHAIN = 32  # the planner recurses once for each operator in a chain


def compare(scope: Scope, operator: str, left: Term, right: Term) -> Term:
    if not 0 < len(left.fields) == len(right.fields) <= _LONGEST_CHAIN:
        raise InvalidInput(f"Values in brackets can be compared with as many others, up to {_LONGEST_CHAIN}.")
    sides = list(zip(left.fields, right.fields, strict=True))
    if operator in ("=", "!="):
        same = joined("AND", [compared(scope, "=", *each) for each in sides])
        return same if operator == "=" else negated(same)
    result = compared(scope, operator, *sides.pop())
    for each in reversed(sides):
        tied = joined("AND", [compared(scope, "=", *each), result])
        result = joined("OR", [compared(scope, operator[0], *each), tied])
    return result


def within(scope: Scope, subject: Term, items: Sequence[Term]) -> Term:
    found = _any([compare(scope, "=", subject, item) for item in items])
    if len(items) <= _LONGEST_CHAIN or any(
        each.constant is None or each.exact for item in items for each in item.fields
    ):
        return found
    # A long list of constants is one lookup for each row.
    listed = hidden(f"{subject.text} IN ({', '.join(item.text for item in items)})")
    return replace(found, as_filter=listed)


def _any(tests: Sequence[Term]) -> Term:
    if len(tests) <= _LONGEST_CHAIN:
        return joined("OR", tests)
    text = joined("OR", [Term(_any(tests[start::2]).text) for start in (0, 1)]).text
    return pair(text, f"NOT {text}", Level.NOT)
