"""Reads the body of a query, in either dialect. The JSON types tell them apart."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.conf import settings

from lancegate.core import searches
from lancegate.core.errors import InvalidInput
from lancegate.core.searches import Boolean, Boost, CombinedFields, Match, MultiMatch, Nearest, Phrase, Query, TextQuery
from lancegate.entrances.protocol.arguments import Arguments

_LARGEST = 2**31 - 1
_MAX_FUZZINESS = 10
_MAX_EXPANSIONS = 100_000
_OVER_COLUMNS = ("query", "columns", "boost", "operator")
_FIELDS = (
    *("identity", "context", "id", "version", "tag", "branch", "use_lsm", "use_rte", "verbose"),  # read by the route
    *("columns", "filter", "prefilter", "order_by", "offset", "k", "with_row_id", "fast_search", "full_text_query"),
    *("vector", "vector_column", "distance_type", "nprobes", "minimum_nprobes", "maximum_nprobes", "search_effort"),
    *("approx_mode", "ef", "refine_factor", "lower_bound", "upper_bound", "bypass_vector_index"),
)


def read_query(body: Arguments) -> Query:
    body.refuse_others(*_FIELDS)
    order = [
        (each.required_text("column_name"), each.flag("ascending", True), each.flag("nulls_first"))
        for each in body.inners("order_by")
    ]
    nearest, text = _nearest(body), _text(body.inner("full_text_query"))
    limit = body.integer("k", maximum=2**64 - 1)
    return Query(
        columns=_columns(body),
        where=body.text("filter") or None,
        prefilter=body.flag("prefilter", True),
        nearest=nearest,
        text=text,
        order=order,
        offset=body.integer("offset") or 0,
        limit=10 if limit is None and (nearest or text) else limit,
        with_row_id=body.flag("with_row_id"),
        fast_search=body.flag("fast_search"),
    )


def _columns(body: Arguments) -> Sequence[str] | Mapping[str, str] | None:
    given = body.values.get("columns")
    if not isinstance(given, dict):
        return body.texts("columns")
    if not given.keys() <= {"column_names", "column_aliases"} or any(isinstance(each, str) for each in given.values()):
        return body.text_map("columns")
    wrapper = Arguments(given, "columns")
    names, aliases = wrapper.texts("column_names"), wrapper.text_map("column_aliases")
    if names and aliases:
        body.refuse("columns", "either column_names or column_aliases")
    return names or aliases or None  # Java sends an empty list for one that was not set


def _nearest(body: Arguments) -> Nearest | None:
    if isinstance(given := body.values.get("vector"), dict):
        wrapper = Arguments(given, "vector")
        values = wrapper.items("multi_vector") or wrapper.items("single_vector")
    else:
        values = body.items("vector")
    if not values:
        return None
    vectors = values if isinstance(values[0], list) else [values]
    if not all(map(_is_vector, vectors)):
        body.refuse("vector", "a list of finite numbers, or a list of such lists")
    if (effort := body.number("search_effort")) is not None and not 0 <= effort <= 1:
        body.refuse("search_effort", "a number from 0 to 1")
    return Nearest(
        vectors=[list(map(float, vector)) for vector in vectors],
        column=body.text("vector_column") or None,
        metric=body.text("distance_type") or None,
        nprobes=body.integer("nprobes", 0, _LARGEST) or None,
        minimum_nprobes=body.integer("minimum_nprobes", 0, _LARGEST),
        maximum_nprobes=body.integer("maximum_nprobes", 0, _LARGEST),
        ef=body.integer("ef", 1, _LARGEST),
        refine_factor=body.integer("refine_factor", 1, _LARGEST),
        lower_bound=body.number("lower_bound"),
        upper_bound=body.number("upper_bound"),
        use_index=not body.flag("bypass_vector_index"),
        search_effort=effort,
        approx_mode=body.choice("approx_mode", "normal", "fast", "accurate"),
    )


def _is_vector(values: Any) -> bool:
    is_numbers = isinstance(values, list) and set(map(type, values)) <= {int, float}
    return is_numbers and max(map(abs, values), default=0) < 1e300


def _text(query: Arguments | None) -> TextQuery | None:
    if query is None:
        return None
    plain = query if isinstance(query.values.get("query"), str) else query.inner("string_query")
    if plain is not None:
        text, columns = plain.required_text("query"), plain.texts("columns") or []
        if len(columns) > 1:
            return MultiMatch([Match(text, column) for column in _few(columns)])
        return searches.plain_text_query(text, *columns)
    structured = query.inner("structured_query") or query
    return _TextReader().read(structured.required("query", structured.inner("query")), 1)


def _few(clauses: list[Any], others: int = 0) -> list[Any]:
    if len(clauses) + others > (limit := settings.MAX_FILTER_OPERATORS):
        raise InvalidInput(f"The text query has over {limit} clauses (LANCEGATE_MAX_FILTER_OPERATORS).")
    return clauses


class _TextReader:
    """Parses a full-text query. Lance recurses through one as it does through a filter, so the same limits apply."""

    def __init__(self) -> None:
        self._clauses = 0

    def _counted(self, clauses: list[Any]) -> list[Any]:
        self._clauses += len(_few(clauses, self._clauses))
        return clauses

    def read(self, node: Arguments, depth: int) -> TextQuery:
        if depth > (limit := settings.MAX_FILTER_DEPTH):
            raise InvalidInput(f"The text query is nested over {limit} levels deep (LANCEGATE_MAX_FILTER_DEPTH).")
        if match := node.inner("match"):
            return _match(match)
        if phrase := node.inner("phrase"):
            phrase.refuse_others("terms", "column", "slop", "document_granularity")
            slop = phrase.integer("slop", 0, _LARGEST) or 0
            return Phrase(phrase.required_text("terms"), phrase.text("column"), slop, _granularity(phrase))
        if multi := node.inner("multi_match"):
            multi.refuse_others("match_queries", *_OVER_COLUMNS)
            return MultiMatch(self._counted(list(map(_match, multi.inners("match_queries"))) or _over_columns(multi)))
        if combined := node.inner("combined_fields"):
            combined.refuse_others(*_OVER_COLUMNS)
            return CombinedFields(self._counted(_over_columns(combined)))
        if boost := node.inner("boost"):
            boost.refuse_others("positive", "negative", "negative_boost")
            sides = self._counted([boost.required(side, boost.inner(side)) for side in ("positive", "negative")])
            positive, negative = (self.read(side, depth + 1) for side in sides)
            return Boost(positive, negative, _or(boost.number("negative_boost"), 0.5))
        if boolean := node.inner("boolean"):
            boolean.refuse_others("should", "must", "must_not")
            groups = [self._counted(boolean.inners(name)) for name in ("should", "must", "must_not")]
            return Boolean(*([self.read(each, depth + 1) for each in group] for group in groups))
        raise InvalidInput(
            "A text query must be one of match, phrase, multi_match, combined_fields, boost and boolean."
        )


def _match(match: Arguments) -> Match:
    match.refuse_others(
        "terms", "column", "boost", "fuzziness", "max_expansions", "operator", "prefix_length", "document_granularity"
    )
    is_automatic = match.values.get("fuzziness", 0) is None
    return Match(
        match.required_text("terms"),
        match.text("column"),
        boost=_or(match.number("boost"), 1.0),
        fuzziness=None if is_automatic else match.integer("fuzziness", 0, _MAX_FUZZINESS) or 0,
        max_expansions=_or(match.integer("max_expansions", 0, _MAX_EXPANSIONS), 50),
        needs_all_terms=match.choice("operator", "Or", "And") == "And",
        prefix_length=match.integer("prefix_length", 0, _LARGEST) or 0,
        granularity=_granularity(match),
    )


def _granularity(leaf: Arguments) -> str | None:
    return leaf.choice("document_granularity", "row", "list_element") if "document_granularity" in leaf else None


def _over_columns(multi: Arguments) -> list[Match]:
    text, columns = multi.required_text("query"), multi.texts("columns") or []
    boosts = multi.items("boost") or [1.0] * len(columns)
    if len(boosts) != len(columns) or not _is_vector(boosts):
        multi.refuse("boost", "a number for each column")
    needs_all = multi.choice("operator", "Or", "And") == "And"
    return [
        Match(text, column, float(boost), needs_all_terms=needs_all)
        for column, boost in zip(columns, boosts, strict=True)
    ]


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value
