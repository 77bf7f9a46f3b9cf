"""A column and the fields inside it, as Lance spells them: ``address.city``, or ``address.`zip code```."""

import re
from collections.abc import Collection, Sequence

from lancegate.core.quoting import quote_column

_PART = re.compile(r"`((?:[^`]|``)++)`|([^.`]++)")
_PATH = re.compile(rf"(?:{_PART.pattern})(?:\.(?:{_PART.pattern}))*+")


def split_path(text: str, columns: Collection[str]) -> tuple[str, ...]:
    """A column's own name wins over any other reading, and text that is no path is taken as one name."""
    if text in columns or not _PATH.fullmatch(text):
        return (text,)
    return tuple(bare or quoted.replace("``", "`") for quoted, bare in _PART.findall(text))


def join_path(path: Sequence[str]) -> str:
    return ".".join(quote_column(part) if "." in part or "`" in part else part for part in path)
