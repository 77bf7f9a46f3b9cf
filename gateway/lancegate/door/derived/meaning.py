"""Search by words: turns them into a vector with a column's own model, and has a second model rank the hits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path, split_path
from lancegate.core.arrow.columns import is_text, plain_type
from lancegate.core.errors import InvalidInput, TooLarge
from lancegate.core.model_specs import RERANK, Spec
from lancegate.core.searches import RELEVANCE, Nearest, Query
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import models
from lancegate.door.reads import search
from lancegate.door.reads.search_targets import text_columns

MAX_WORDS_LENGTH = 32_768  # characters
MAX_RERANKED = 1000
_CANDIDATES = 4  # candidates to rerank for each hit that is wanted
_FEWEST_CANDIDATES = 30


def columns(table: OpenTable) -> dict[str, computed.Declaration]:
    """The embedding columns that the caller can search by words."""
    return {
        name: each for name, each in computed.declared(table.clear_schema).items() if each.model and not each.replaces
    }


def column_to_search(table: OpenTable, column: str | None) -> str:
    if column is not None:
        name = split_path(column, table.schema.names)[0]
        if not (declaration := computed.declaration_of(table.clear_field(name))) or not declaration.model:
            raise InvalidInput(
                f"The column {name!r} is not made by embed(), so search it with a vector.", field="vector_column"
            )
        return name
    if len(choices := list(columns(table))) == 1:
        return choices[0]
    if choices:
        raise InvalidInput(f"Name the vector column to search: one of {', '.join(choices)}.", field="vector_column")
    for name, declaration in computed.declared(table.schema).items():
        if declaration.model:
            table.clear_field(name)
    raise InvalidInput(
        f"{table.ref} cannot be searched by meaning yet. Add a column GENERATED ALWAYS AS (embed('model', text))."
    )


def nearest(
    table: OpenTable, words: str, column: str | None = None, metric: str | None = None, **tuning: Any
) -> Nearest:
    """Embed the words with the column's model. The right to search the column is enough to use that model."""
    table.expect(Action.SELECT)
    name = column_to_search(table, column)
    check_words(words)
    declaration = computed.declared(table.schema)[name]
    model = models.pinned(str(declaration.model), declaration.revisions.get(str(declaration.model)), name)
    if metric is None and not any(join_path([name]) in index.columns for index in metadata.index_shapes(table)):
        metric = "cosine"  # cosine suits a model whether or not it normalizes; an index has its own metric
    return Nearest(models.embed(model, [words], as_query=True).tolist(), join_path([name]), metric, **tuning)


def check_words(words: str) -> None:
    if not words.strip():
        raise InvalidInput("Give some words to search for.", field="words")
    if len(words) > MAX_WORDS_LENGTH:
        raise TooLarge(f"A search takes at most {MAX_WORDS_LENGTH} characters.", field="words")


def passage_column(table: OpenTable, vector_column: str | None) -> str | None:
    """The text column that a vector column embeds. If there are several, the last one in its expression."""
    name = vector_column and split_path(vector_column, table.schema.names)[0]
    if (declaration := columns(table).get(name or "")) is None:
        return None
    clear = table.clear_schema
    texts = [each for each in declaration.inputs if each in clear.names and is_text(plain_type(clear.field(each).type))]
    return max(texts, key=declaration.expression.rfind, default=None)


def text_column(table: OpenTable, vector_column: str | None) -> str | None:
    """The column for the text half of a hybrid search. None means all columns that have a full-text index."""
    indexed, passage = text_columns(table), passage_column(table, vector_column)
    return None if passage is None or (indexed and join_path([passage]) not in indexed) else join_path([passage])


@dataclass(frozen=True)
class Rerank:
    model: Spec
    words: str
    column: str


def rerank_with(table: OpenTable, model: str, words: str | None, query: Query, column: str | None) -> Rerank:
    """``column`` has the text to judge. The default is the one that was searched."""
    spec = models.for_caller(table.caller, model, RERANK)
    if words is None:
        raise InvalidInput("Reranking needs words to rank by.", field="rerank")
    check_words(words)
    if (query.limit or 0) > MAX_RERANKED:
        raise InvalidInput(f"At most {MAX_RERANKED} rows can be reranked.", field="rerank")
    indexed = text_columns(table)
    name = column or passage_column(table, query.nearest and query.nearest.column) or next(iter(indexed), "")
    path = split_path(name, table.schema.names) if name else ()
    if len(path) != 1 or not is_text(plain_type(table.clear_field(path[0]).type)):
        raise InvalidInput("Reranking needs a column of text. Name it as the text_column.", field="text_column")
    return Rerank(spec, words, path[0])


def run(table: OpenTable, query: Query, rerank: Rerank | None) -> pa.RecordBatchReader:
    """As ``search.run``, for a query that lists its columns. The reranking model's score is ``_relevance_score``."""
    if rerank is None:
        return search.run(table, query)
    wanted, limit = [name for name in query.columns or () if name != RELEVANCE], query.limit or 0
    wider = replace(
        query,
        columns=list(dict.fromkeys([*wanted, rerank.column])),
        limit=min(max(limit * _CANDIDATES, _FEWEST_CANDIDATES), MAX_RERANKED),
    )
    hits = search.run(table, wider).read_all()
    texts = [text or "" for text in hits[rerank.column].to_pylist()]
    scores = models.rerank(rerank.model, rerank.words, texts) if texts else np.zeros(0, np.float32)
    unwanted = {RELEVANCE, *({rerank.column} - set(wanted))}
    hits = hits.select([name for name in hits.column_names if name not in unwanted]).append_column(RELEVANCE, [scores])
    return hits.take(np.argsort(-scores, kind="stable")[:limit]).to_reader()
