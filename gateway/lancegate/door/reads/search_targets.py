"""Works out which columns a search or a sort looks at. Lance gets exact names of unmasked columns, never a guess."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lancegate.core.arrow.column_paths import join_path, split_path
from lancegate.core.arrow.columns import contains_blob, is_vector, plain_type
from lancegate.core.errors import InvalidInput
from lancegate.core.searches import (
    METRICS,
    Boolean,
    Boost,
    CombinedFields,
    Match,
    MultiMatch,
    Nearest,
    Phrase,
    TextQuery,
)
from lancegate.door.access import metadata
from lancegate.door.access.masks import Path
from lancegate.door.access.tables import OpenTable
from lancegate.records.jobs.models import ACTIVE, Job

_LARGEST_FLOAT32 = 3.4028234e38


def clear_column(table: OpenTable, name: str) -> str:
    path = split_path(name, table.schema.names)
    if contains_blob(table.clear_field(path[0])) and len(path) == 1:
        raise InvalidInput(f"Rows cannot be searched or sorted by the blob column {name!r}.")
    return join_path(path)


def sort_column(table: OpenTable, name: str) -> str:
    if contains_blob(table.field(split_path(name, table.schema.names)[0])):
        raise InvalidInput(f"Rows cannot be sorted by {name!r}, which holds blobs.")
    return clear_column(table, name)


def text_columns(table: OpenTable) -> list[str]:
    """The columns that the caller sees unmasked and that have a full-text index, or else are being given one."""
    names, clear = table.schema.names, table.clear_schema.names
    columns = metadata.text_indexed_columns(table) or _being_indexed(table)
    return [name for name in columns if split_path(name, names)[0] in clear]


def _being_indexed(table: OpenTable) -> list[str]:
    builds = Job.objects.filter(table_id=table.id, kind="index", state__in=ACTIVE, options__type="inverted")
    branch = table.branch or "main"
    return sorted({job.options["column"] for job in builds if job.options.get("branch", "main") == branch})


def vector_columns(table: OpenTable) -> dict[str, int]:
    """The vector columns that the caller sees unmasked, with the length of their vectors."""
    return {join_path(path): _length(kind) for path, kind in _vector_fields(table.clear_schema, ())}


def resolve_text(table: OpenTable, query: TextQuery) -> TextQuery:
    match query:
        case Match():
            matches = _matches(table, query)
            return matches[0] if len(matches) == 1 else MultiMatch(matches)
        case Phrase():
            phrases = [replace(query, column=column) for column in _columns(table, query.column)]
            return phrases[0] if len(phrases) == 1 else Boolean(should=phrases)
        case MultiMatch() | CombinedFields():
            if not query.matches:
                raise InvalidInput("A query over several columns needs at least one column.")
            return replace(query, matches=[each for match in query.matches for each in _matches(table, match)])
        case Boost():
            return replace(
                query, positive=resolve_text(table, query.positive), negative=resolve_text(table, query.negative)
            )
        case Boolean():
            if not query.should and not query.must:
                raise InvalidInput("A boolean query needs at least one should or must clause.")
            groups = (query.should, query.must, query.must_not)
            return Boolean(*([resolve_text(table, each) for each in group] for group in groups))


def _matches(table: OpenTable, match: Match) -> list[Match]:
    return [replace(match, column=column) for column in _columns(table, match.column)]


def _columns(table: OpenTable, column: str | None) -> list[str]:
    if column is not None:
        return [clear_column(table, column)]
    if columns := text_columns(table):
        return columns
    for masked in metadata.text_indexed_columns(table):
        clear_column(table, masked)
    raise InvalidInput(f"No column of {table.ref} has a full-text (INVERTED) index. Create one, or name a column.")


def resolve_vectors(table: OpenTable, nearest: Nearest) -> tuple[Nearest, Sequence[Sequence[Any]]]:
    """Return the search with its column resolved, and the query vector (or multivector) of each run."""
    lengths = {len(vector) for vector in nearest.vectors}
    if len(lengths) != 1 or 0 in lengths:
        raise InvalidInput("Give one or more query vectors, all of the same length.")
    if not all(abs(number) <= _LARGEST_FLOAT32 for vector in nearest.vectors for number in vector):
        raise InvalidInput("A query vector may hold only finite 32-bit numbers.")
    metric = nearest.metric and nearest.metric.lower().replace("euclidean", "l2")
    if metric not in (None, *METRICS):
        raise InvalidInput(f"The distance type must be one of {', '.join(METRICS)}.")
    (length,) = lengths
    kinds = {join_path(path): kind for path, kind in _vector_fields(table.schema, ())}
    column = clear_column(table, nearest.column or _only_vector_column(table, kinds, length))
    if column not in kinds:
        raise InvalidInput(f"The column {column!r} does not hold vectors.")
    if (expected := _length(kinds[column])) != length:
        raise InvalidInput(f"The query vector has {length} dimensions, but the column {column!r} has {expected}.")
    runs: Sequence[Sequence[Any]] = nearest.vectors if is_vector(kinds[column]) else [nearest.vectors]
    return replace(nearest, column=column, metric=metric), runs


def _only_vector_column(table: OpenTable, kinds: dict[str, pa.DataType], length: int) -> str:
    fitting = [name for name, kind in kinds.items() if _length(kind) == length] or list(kinds)
    clear = vector_columns(table) if len(fitting) > 1 else ()
    fitting = [name for name in fitting if name in clear] or fitting
    if not fitting:
        raise InvalidInput(f"{table.ref} has no vector column.")
    if len(fitting) > 1:
        raise InvalidInput(f"Name the vector column to search: one of {', '.join(fitting)}.")
    return fitting[0]


def _vector_fields(fields: Iterable[pa.Field], outer: Path) -> Iterator[tuple[Path, pa.DataType]]:
    for field in fields:
        path, kind = (*outer, field.name), plain_type(field.type)
        if is_vector(kind) or (pa.types.is_list(kind) and is_vector(kind.value_type)):
            yield path, kind
        elif pa.types.is_struct(kind):
            yield from _vector_fields(kind, path)


def _length(kind: pa.DataType) -> int:
    return int((kind if is_vector(kind) else kind.value_type).list_size)
