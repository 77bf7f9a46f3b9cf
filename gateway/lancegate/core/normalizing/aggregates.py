"""Rewrites the aggregates that DataFusion computes wrongly in terms of ones that it computes correctly."""

import re
from collections.abc import Sequence

import pyarrow as pa

from lancegate.core.normalizing.arithmetic import WIDE, with_one_nan
from lancegate.core.normalizing.terms import Term, converted, typed

_RUNNING = re.compile(r"SUM|AVG|MEAN|STDDEV\w*|VAR\w*")
# Matches a window with a sliding frame, or a named window, which may have one.
_SLIDES = re.compile(r"OVER (?:[^(]|.*\b(?:ROWS|RANGE|GROUPS) )", re.IGNORECASE | re.DOTALL)


def extreme(term: Term, *, is_least: bool, rest: str = "") -> str:
    """SQL for a ``min`` or ``max`` that is correct for infinities and NaN.

    In groups, DataFusion's own start from the largest finite float, and whether they keep a NaN depends on row order.
    """
    if not pa.types.is_floating(term.type):
        return f"{'min' if is_least else 'max'}({term.text}){rest}"
    value = term.repeatable()
    nan, top, bottom = (typed(text, term.type).text for text in ("'NaN'", "'inf'", "'-inf'"))
    if is_least:
        cases = {
            f"{value} < {top}": f"min(nanvl({value}, {top})){rest}",
            f"{value} = {top}": top,
            f"isnan({value})": nan,
        }
    else:
        cases = {f"isnan({value})": nan, f"{value} > {bottom}": f"max({value}){rest}", f"{value} = {bottom}": bottom}
    return f"CASE {' '.join(f'WHEN bool_or({test}){rest} THEN {result}' for test, result in cases.items())} END"


def rewritten(name: str, value: Term, after: Sequence[str], *, is_distinct: bool) -> Term | None:
    """A corrected form of the aggregate call, or None if it needs none. ``after`` holds any FILTER and OVER clauses."""
    rest, is_float = "".join(f" {each}" for each in after), pa.types.is_floating(value.type)
    if name in ("MIN", "MAX") and is_float and "OVER" not in after:
        return Term(extreme(value, is_least=name == "MIN", rest=rest), value.type)
    if name == "SUM" and value.type in (pa.int64(), pa.uint64()) and (value.bound is None or value.bound > 2**32):
        # Sum as a decimal, since a 64-bit sum would wrap around.
        return typed(f"sum({'DISTINCT ' * is_distinct}{converted(value, WIDE).text}){rest}", value.type)
    if _RUNNING.fullmatch(name) and is_float and not is_distinct and _SLIDES.search(rest):
        # A frame subtracts each value that leaves it, which cannot take an infinity or a NaN out again.
        text = converted(value, pa.float64()).repeatable()
        is_odd = f"isnan({text} - {text})"
        odd = f"(CASE WHEN {is_odd} THEN {text} END){rest}"
        factor = "" if name in ("SUM", "AVG", "MEAN") else " * 0.0"
        finite = f"{name.lower()}(CASE WHEN {is_odd} THEN 0.0 ELSE {text} END){rest}"
        return with_one_nan(Term(f"{finite} + coalesce((min{odd} + max{odd}){factor}, 0.0)", pa.float64()))
    return None
