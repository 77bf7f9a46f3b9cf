"""A computed column's declaration, which is kept in its field's metadata and so travels with the table."""

import functools
import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field

import pyarrow as pa

from lancegate.core.errors import InvalidInput

KEY = b"lancegate:computed"


@dataclass(frozen=True)
class Declaration:
    expression: str
    inputs: list[str]
    revisions: dict[str, str] = field(default_factory=dict)  # the revision of each model that it calls
    model: str | None = None  # set if the column is this model's embedding, and so can be searched by words
    replaces: str | None = None  # the column whose place it takes once it is filled

    def on(self, column: pa.Field) -> pa.Field:
        return column.with_metadata({**(column.metadata or {}), KEY: json.dumps(asdict(self), ensure_ascii=False)})


@functools.lru_cache(1024)
def _read(stored: bytes) -> Declaration | None:
    """Parse a declaration, or return None if it is malformed: another program may have written anything there."""
    try:
        found = Declaration(**json.loads(stored))
        texts = [found.expression, *found.inputs, *found.revisions.values(), found.model or "", found.replaces or ""]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    return found if all(isinstance(text, str) for text in texts) else None


def declaration_of(column: pa.Field) -> Declaration | None:
    stored = (column.metadata or {}).get(KEY)
    return _read(stored) if stored else None


def declared(schema: pa.Schema) -> dict[str, Declaration]:
    return {column.name: found for column in schema if (found := declaration_of(column))}


def made_from(schema: pa.Schema, name: str) -> set[str]:
    """Every column that this one is computed from, directly or through others, or whose place it is to take."""
    declarations, found, waiting = declared(schema), set[str](), [name]
    while waiting:
        if declaration := declarations.get(waiting.pop()):
            sources = {*declaration.inputs, *filter(None, [declaration.replaces])}
            waiting += sources - found
            found |= sources
    return found


def check_unused(schema: pa.Schema, names: Collection[str], leaving: Collection[str] = ()) -> None:
    """Refuse to drop, rename or cast ``names`` if a computed column depends on one, unless it is in ``leaving``."""
    for name, declaration in declared(schema).items():
        for source in (*declaration.inputs, declaration.replaces) if name not in leaving else ():
            if source in names:
                raise InvalidInput(f"The column {name!r} is computed from {source!r}. Drop {name!r} first.")


def given_schema(schema: pa.Schema) -> pa.Schema:
    """The columns that a writer gives values for."""
    return pa.schema([column for column in schema if not declaration_of(column)], schema.metadata)


def undeclared(schema: pa.Schema) -> pa.Schema:
    """Strip declarations from a caller's schema, so that metadata from another table makes no column computed."""

    def plain(column: pa.Field) -> pa.Field:
        metadata = dict(column.metadata or {})
        return column.with_metadata(metadata) if metadata.pop(KEY, None) else column

    return pa.schema(map(plain, schema), schema.metadata)
