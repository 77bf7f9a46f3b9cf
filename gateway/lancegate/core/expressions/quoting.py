"""Builds Lance filter text from values, names and filters that were already checked."""

from collections.abc import Iterable

_LONGEST_CHAIN = 64


def quote_string(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def quote_column(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def quote_name(name: str) -> str:
    """Quote an identifier for SQL. A Lance filter would read it as a string, so use ``quote_column`` there."""
    return '"' + name.replace('"', '""') + '"'


def all_of(*filters: str | None) -> str | None:
    """Join *checked* filters with AND. None admits every row."""
    present = [text for text in filters if text is not None]
    return " AND ".join(f"({text})" for text in present) if present else None


def any_of(filters: Iterable[str]) -> str:
    """Join *checked* filters with OR. With none, no row is admitted."""
    texts = list(filters)
    if len(texts) > _LONGEST_CHAIN:  # Lance recurses along a chain, and would overflow its stack
        texts = [any_of(texts[start::_LONGEST_CHAIN]) for start in range(_LONGEST_CHAIN)]
    return " OR ".join(f"({text})" for text in texts) or "false"
