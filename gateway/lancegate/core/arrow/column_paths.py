"""A column and the fields inside it, as Lance spells them: ``address.city``, or ``address.`zip code```."""

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from lancegate.core.arrow.columns import is_list
from lancegate.core.expressions.quoting import quote_column

_PART = re.compile(r"`((?:[^`]|``)++)`|([^.`]++)")
_PATH = re.compile(rf"(?:{_PART.pattern})(?:\.(?:{_PART.pattern}))*+")


def split_path(text: str, columns: Collection[str]) -> tuple[str, ...]:
    """Split a path into names. An exact column name is never split, and neither is text that is not a valid path."""
    if text in columns or not _PATH.fullmatch(text):
        return (text,)
    return tuple(bare or quoted.replace("``", "`") for quoted, bare in _PART.findall(text))


def join_path(path: Sequence[str]) -> str:
    return ".".join(quote_column(part) if "." in part or "`" in part else part for part in path)


def without_list_items(schema: pa.Schema, text: str) -> str:
    """Lance's schema says ``docs.item.text`` for a field in a list of structs, and its queries say ``docs.text``."""
    path, within = [], pa.struct(schema)
    for part in split_path(text, schema.names):
        if is_list(within):
            within = within.value_type
        else:
            path.append(part)
            within = within.field(part).type if pa.types.is_struct(within) else within
    return join_path(path)


def with_list_items(schema: pa.Schema, text: str) -> str:
    path, within = [], pa.struct(schema)
    for part in split_path(text, schema.names):
        while is_list(within):
            path.append(within.value_field.name)
            within = within.value_type
        path.append(part)
        within = within.field(part).type
    return join_path(path)
