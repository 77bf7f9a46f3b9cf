"""What a query asks for, whichever way it came in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, final

DISTANCE = "_distance"
SCORE = "_score"
RELEVANCE = "_relevance_score"
QUERY_INDEX = "query_index"
DOC_INDEX = "_doc_index"  # which item of a list matched

METRICS = ("l2", "cosine", "dot", "hamming")


@dataclass(frozen=True)
class Match:
    """With no column, it searches each column that has a full-text index and that the caller sees unmasked."""

    terms: str
    column: str | None = None
    boost: float = 1.0
    fuzziness: int | None = 0  # None lets the length of each term decide
    max_expansions: int = 50
    needs_all_terms: bool = False
    prefix_length: int = 0
    granularity: str | None = None  # "row" or "list_element". None uses the index's granularity.


@dataclass(frozen=True)
class Phrase:
    terms: str
    column: str | None = None
    slop: int = 0
    granularity: str | None = None


@dataclass(frozen=True)
class MultiMatch:
    """A row scores as its best match does."""

    matches: Sequence[Match]


@dataclass(frozen=True)
class CombinedFields:
    """One text, searched for in several columns as if they were one (BM25F). Each match names and weighs a column."""

    matches: Sequence[Match]


@dataclass(frozen=True)
class Boost:
    """The rows that match ``positive``, ranked lower if they match ``negative`` too."""

    positive: "TextQuery"
    negative: "TextQuery"
    negative_boost: float = 0.5


@dataclass(frozen=True)
class Boolean:
    should: "Sequence[TextQuery]" = ()
    must: "Sequence[TextQuery]" = ()
    must_not: "Sequence[TextQuery]" = ()


TextQuery: TypeAlias = Match | Phrase | MultiMatch | CombinedFields | Boost | Boolean


def leaves(query: TextQuery) -> Iterator[Match | Phrase]:
    match query:
        case Match() | Phrase():
            yield query
        case MultiMatch() | CombinedFields():
            yield from query.matches
        case Boost():
            yield from (*leaves(query.positive), *leaves(query.negative))
        case Boolean():
            for each in (*query.should, *query.must, *query.must_not):
                yield from leaves(each)


def plain_text_query(text: str, column: str | None = None) -> Match | Phrase:
    """What people type into a search box: words, or a phrase in double quotes."""
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
    return Phrase(text[1:-1], column) if is_quoted else Match(text, column)


@final
@dataclass(frozen=True)
class Nearest:
    """Several vectors are several searches, except on a column that holds several vectors in each row."""

    vectors: Sequence[Sequence[float]]
    column: str | None = None  # None picks the one vector column of that length
    metric: str | None = None  # None uses the index's metric, or else l2
    nprobes: int | None = None
    minimum_nprobes: int | None = None
    maximum_nprobes: int | None = None
    ef: int | None = None
    refine_factor: int | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    use_index: bool = True
    search_effort: float | None = None  # from 0 to 1
    approx_mode: str = "normal"  # or "fast" or "accurate"


@dataclass(frozen=True)
class Query:
    """A scan; with ``nearest`` or ``text`` a search; with both a hybrid search."""

    columns: Sequence[str] | Mapping[str, str] | None = None  # names, or SQL expressions by output name
    where: str | None = None
    prefilter: bool = True  # False applies ``where`` to what the search found. A row filter always comes first.
    nearest: Nearest | None = None
    text: TextQuery | None = None
    order: Sequence[tuple[str, bool, bool]] = ()  # column, ascending, nulls first
    offset: int = 0
    limit: int | None = None
    with_row_id: bool = False
    fast_search: bool = False  # leave out the rows that no index covers yet
