"""Runs checks on a version. Callers hold an unrestricted handle, as a finding counts every row."""

from collections.abc import Callable, Sequence
from functools import partial

from django.conf import settings

from lancegate.core.arrow.columns import contains_blob
from lancegate.core.checks import MAX_FILTERS, Checks, Finding
from lancegate.core.errors import InvalidInput
from lancegate.core.wording import so_many_rows
from lancegate.door.access import predicates
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import scanning
from lancegate.engine.versions import fingerprints

QUOTED_LENGTH = 500


def validate(table: OpenTable, checks: Checks) -> None:
    """Refuse checks that cannot be run on this version."""
    if len(checks.filters) > MAX_FILTERS:
        raise InvalidInput(f"There may be at most {MAX_FILTERS} filters to check.", field="filters")
    for text in checks.filters:
        try:
            predicates.check_filter(table, text)
        except InvalidInput as error:
            raise type(error)(f"The check {_quoted(text)} is not usable. {error.message}", field="filters") from error
    _check_key(table, checks.unique_key)


def _check_key(table: OpenTable, key: Sequence[str]) -> None:
    for name in key:
        if name not in table.schema.names or contains_blob(table.field(name)):
            raise InvalidInput(f"The unique key needs {name!r} to be a column that holds no blob.", field="unique_key")


def _quoted(text: str) -> str:
    return f"“{text[:QUOTED_LENGTH]}{'…' * (len(text) > QUOTED_LENGTH)}”"


def _finding(check: str, rows: int, problem: str, *, is_saved: bool, kind: str) -> Finding:
    outcome = f"failed: {problem}" if rows else "passed"
    return Finding(check, is_saved, not rows, rows, f"The check {_quoted(check)} {outcome}.", kind)


def of_rows(table: OpenTable, checks: Checks, *, is_saved: bool) -> list[Finding]:
    """The checks that read rows. A filter that gives null for a row is not true of it."""

    def breaking(text: str) -> int:
        return scanning.count(table) - scanning.count(table, text)

    def repeated() -> int:
        _check_key(table, checks.unique_key)
        keys = scanning.scan(table, columns=checks.unique_key)
        return fingerprints.count_repeated(keys, scanning.count(table), str(settings.SPOOL))

    def attempt(check: str, count: Callable[[], int], kind: str = "filter") -> Finding:
        try:
            rows = count()
        except InvalidInput as error:  # a column is gone, or a cast fails on some row
            return Finding(check, is_saved, False, None, f"The check {_quoted(check)} could not run. {error.message}")
        return _finding(check, rows, f"{so_many_rows(rows)} broke it", is_saved=is_saved, kind=kind)

    findings = [attempt(text, partial(breaking, text)) for text in checks.filters]
    return [*findings, attempt(_unique(checks), repeated, "key")] if checks.unique_key else findings


def _unique(checks: Checks) -> str:
    return f"unique ({', '.join(checks.unique_key)})"


def of_keys_on_main(checks: Checks, rows: int, *, is_saved: bool) -> Finding:
    problem = f"{so_many_rows(rows)} of the branch would repeat a key that main has gained"
    return _finding(f"{_unique(checks)} with main's new rows", rows, problem, is_saved=is_saved, kind="key_on_main")


def of_counts(checks: Checks, before: int, after: int, *, is_saved: bool) -> list[Finding]:
    """The checks on how many rows readers have now, and how many they would have."""
    findings = []
    if (least := checks.min_rows) is not None:
        problem = f"there would be {so_many_rows(after)}"
        findings.append(
            _finding(f"at least {so_many_rows(least)}", max(least - after, 0), problem, is_saved=is_saved, kind="count")
        )
    if (most := checks.max_dropped_rows) is not None:
        dropped = before - after if before - after > most else 0
        problem = f"the count would drop by {so_many_rows(dropped)}"
        findings.append(
            _finding(f"a drop of at most {so_many_rows(most)}", dropped, problem, is_saved=is_saved, kind="drop")
        )
    return findings
