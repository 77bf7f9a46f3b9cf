"""A search as a person asks for it, with how long it took and which indexes served it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lancegate.core.arrow.column_paths import join_path
from lancegate.core.arrow.columns import is_text
from lancegate.core.errors import InvalidInput, NotFound
from lancegate.core.searches import Match, MultiMatch, Nearest, Query, plain_text_query
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import meaning
from lancegate.door.reads import scanning, search
from lancegate.door.reads.search_targets import text_columns, vector_columns
from lancegate.door.upkeep import indexes


@dataclass(frozen=True)
class Search:
    """Text, a vector, or both for a hybrid search.

    ``like_row`` stands for the vector of the row with that id, and ``words`` for the one that the column's model gives.
    """

    text: str | None = None
    text_column: str | None = None
    vector: Sequence[float] | None = None
    like_row: int | None = None
    vector_column: str | None = None
    filter: str | None = None
    limit: int = 10
    metric: str | None = None
    nprobes: int | None = None
    refine_factor: int | None = None
    ef: int | None = None
    exact: bool = False
    words: str | None = None
    rerank: str | None = None  # the name of a model


@dataclass(frozen=True)
class Found:
    rows: pa.Table  # with their row ids and scores
    milliseconds: float
    indexes: list[indexes.Index]
    nearest: Nearest | None


def by_words(table: OpenTable, words: str, columns: Sequence[str], limit: int, filter: str | None) -> pa.Table:
    """Search in the best way the table allows: hybrid, vector or full-text alone, or else a scan of its text."""
    vector_column = next(iter(meaning.columns(table)), None)
    if vector_column is None and not metadata.text_indexed_columns(table):
        query = Query(columns, filter, text=_in_any_text(table, words), limit=limit, with_row_id=True)
        return search.run(table, query).read_all()
    asked = Search(
        text=words if vector_column is None or text_columns(table) else None,
        words=None if vector_column is None else words,
        vector_column=vector_column,
        filter=filter,
        limit=limit,
    )
    return run(table, asked, columns).rows


def _in_any_text(table: OpenTable, words: str) -> MultiMatch:
    if not (matches := [Match(words, join_path([each.name])) for each in table.clear_schema if is_text(each.type)]):
        raise InvalidInput(f"{table.ref} has no text column that you can search. Filter its rows with SQL.")
    return MultiMatch(matches)


def run(table: OpenTable, asked: Search, columns: Sequence[str]) -> Found:
    started = time.perf_counter()
    nearest = _nearest(table, asked)
    if nearest is None and not asked.text:
        raise InvalidInput("Give text, words, a vector or a row to search by.", field="text")
    text_column = asked.text_column or (meaning.text_column(table, nearest.column) if nearest and asked.text else None)
    text = plain_text_query(asked.text, text_column) if asked.text else None
    query = Query(columns, asked.filter, nearest=nearest, text=text, limit=asked.limit, with_row_id=True)
    words = asked.words or asked.text
    rerank = meaning.rerank_with(table, asked.rerank, words, query, text_column) if asked.rerank else None
    rows = meaning.run(table, query, rerank).read_all()
    milliseconds = (time.perf_counter() - started) * 1000

    def serves(index: indexes.Index) -> bool:
        if index.type == "inverted":
            return text is not None and text.column in (None, *index.columns)
        return nearest is not None and _serves(index, nearest)

    return Found(rows, milliseconds, list(filter(serves, indexes.list_indexes(table))), nearest)


def _serves(index: indexes.Index, nearest: Nearest) -> bool:
    """Whether the search can use this index. Lance cannot if the search asks for another metric than the index has."""
    same_metric = index.metric is not None and nearest.metric in (None, index.metric)
    return same_metric and nearest.use_index and nearest.column in index.columns


def vector_index(table: OpenTable, column: str) -> indexes.Index | None:
    return next((index for index in indexes.list_indexes(table) if _serves(index, Nearest((), column))), None)


def _nearest(table: OpenTable, asked: Search) -> Nearest | None:
    tuning: dict[str, Any] = {
        "nprobes": asked.nprobes,
        "ef": asked.ef,
        "refine_factor": asked.refine_factor,
        "use_index": not asked.exact,
    }
    if asked.words is not None:
        if asked.vector is not None or asked.like_row is not None:
            raise InvalidInput("Give only one of words, a vector and a row.", field="words")
        return meaning.nearest(table, asked.words, asked.vector_column, asked.metric, **tuning)
    if asked.vector is None and asked.like_row is None:
        return None
    column = asked.vector_column or _only_vector_column(table, asked.vector)
    vector = asked.vector if asked.vector is not None else _vector_of(table, column, asked.like_row)
    return Nearest([vector], column, asked.metric, **tuning)


def _only_vector_column(table: OpenTable, vector: Sequence[float] | None) -> str:
    lengths = vector_columns(table)
    matching = [name for name, length in lengths.items() if vector is None or length == len(vector)] or list(lengths)
    if len(matching) != 1:
        choices = f"Choose one of {', '.join(matching)}." if matching else "You can see none in this table."
        raise InvalidInput(f"The search needs one vector column. {choices}", field="vector_column")
    return matching[0]


def _vector_of(table: OpenTable, column: str, row_id: int | None) -> list[float]:
    if column not in vector_columns(table):
        raise InvalidInput(f"{column!r} is not a vector column that you can see.", field="vector_column")
    cells = search.run(table, Query([column], f"{scanning.ROW_ID} = {row_id}")).read_all().column(0).to_pylist()
    if not cells or cells[0] is None:
        raise NotFound("That row is not in this version, or has no vector.")
    return list(cells[0][0] if isinstance(cells[0][0], list) else cells[0])
