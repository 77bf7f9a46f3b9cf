"""Puts searches into the terms of Lance's scanner, and explains its plans."""

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import lance
import pyarrow as pa
from lance import query as fts
from lance.dataset import ColumnOrdering

from lancegate.core.searches import Boolean, Boost, Match, MultiMatch, Nearest, Phrase, TextQuery
from lancegate.engine import scans
from lancegate.engine.failures import EvaluationFailed, translated
from lancegate.engine.snapshots import Snapshot

# Left alone, Lance reads gigabytes ahead of a slow client.
STREAMING: dict[str, Any] = {
    "io_buffer_size": 32 * 2**20,
    "batch_size_bytes": 16 * 2**20,  # under a filter, batches come out far smaller than this
    "batch_readahead": 2,
    "fragment_readahead": 2,
}
# Lance sets memory aside for as many results as are asked for. Beyond this many, we ask for no more than there are.
_MANY = 10_000
_LOCATION = re.compile(r"\buri=.*?(?=, \w+=|$)", re.MULTILINE)

_text_indexed: WeakKeyDictionary[Snapshot, list[str]] = WeakKeyDictionary()


def text_indexed_columns(snapshot: Snapshot) -> list[str]:
    if snapshot not in _text_indexed:
        with translated():
            indexes = [each for each in snapshot.dataset.describe_indices() if each.index_type == "Inverted"]
        _text_indexed[snapshot] = list(dict.fromkeys(name for index in indexes for name in index.field_names))
    return _text_indexed[snapshot]


def at_most_all_rows(snapshot: Snapshot, wanted: int | None) -> int:
    if wanted is not None and wanted <= _MANY:
        return max(wanted, 1)
    rows = max(scans.count(snapshot, None), _MANY)
    return rows if wanted is None else min(wanted, rows)


def nearest_option(snapshot: Snapshot, nearest: Nearest, vector: Sequence[Any], wanted: int | None) -> dict[str, Any]:
    k = at_most_all_rows(snapshot, wanted)
    refine_factor = nearest.refine_factor and -(-at_most_all_rows(snapshot, k * nearest.refine_factor) // k)
    bounds = (nearest.lower_bound, nearest.upper_bound)
    has_own_probes = nearest.minimum_nprobes is not None or nearest.maximum_nprobes is not None
    return {
        "column": nearest.column,
        "q": list(vector),
        "k": k,
        "metric": nearest.metric,
        "nprobes": None if has_own_probes else nearest.nprobes,
        "minimum_nprobes": nearest.minimum_nprobes or (nearest.nprobes if has_own_probes else None),
        "maximum_nprobes": nearest.maximum_nprobes or None,
        "ef": nearest.ef and min(nearest.ef, at_most_all_rows(snapshot, nearest.ef) + k),
        "refine_factor": refine_factor,
        "distance_range": None if bounds == (None, None) else bounds,
        "use_index": nearest.use_index,
    }


def text_option(query: TextQuery) -> fts.FullTextQuery:
    """Every match and phrase must name its column by now."""
    with translated():
        return _lance_query(query)


def _lance_query(query: TextQuery) -> fts.FullTextQuery:
    match query:
        case Match():
            return fts.MatchQuery(
                query.terms,
                str(query.column),
                boost=query.boost,
                fuzziness=query.fuzziness,  # type: ignore[arg-type]
                max_expansions=query.max_expansions,
                operator=_operator(query),
                prefix_length=query.prefix_length,
            )
        case Phrase():
            return fts.PhraseQuery(query.terms, str(query.column), slop=query.slop)
        case Boost():
            positive, negative = _lance_query(query.positive), _lance_query(query.negative)
            return fts.BoostQuery(positive, negative, negative_boost=query.negative_boost)
        case MultiMatch():
            return _multi_match(query.matches)
        case Boolean():
            groups = {fts.Occur.SHOULD: query.should, fts.Occur.MUST: query.must, fts.Occur.MUST_NOT: query.must_not}
            return fts.BooleanQuery([(occur, _lance_query(each)) for occur, group in groups.items() for each in group])


def _multi_match(matches: Sequence[Match]) -> fts.FullTextQuery:
    """pylance's own form has one text and no fuzziness. Other matches find the same rows, with their scores added."""
    plain = Match(matches[0].terms, needs_all_terms=matches[0].needs_all_terms)
    if any(replace(each, column=None, boost=1.0) != plain for each in matches):
        return _lance_query(Boolean(should=matches))
    columns, boosts = [str(each.column) for each in matches], [each.boost for each in matches]
    return fts.MultiMatchQuery(plain.terms, columns, boosts=boosts, operator=_operator(plain))


def _operator(match: Match) -> fts.FullTextOperator:
    return fts.FullTextOperator.AND if match.needs_all_terms else fts.FullTextOperator.OR


def plan(
    snapshot: Snapshot,
    rows: scans.Rows,
    columns: Sequence[str] | Mapping[str, str],
    *,
    analyze: bool,
    verbose: bool,
    order: Sequence[tuple[str, bool, bool]] = (),
    **options: Any,
) -> str:
    """The plan of ``scans.read`` on the table's own files. To analyze it runs it."""
    with translated(EvaluationFailed):
        scanner = snapshot.dataset.scanner(
            columns=dict(columns) if isinstance(columns, Mapping) else list(columns),
            order_by=[ColumnOrdering(*entry) for entry in order] or None,
            **rows.scanner_options(),
            **options,
        )
        return scanner.analyze_plan() if analyze else scanner.explain_plan(verbose)


def filter_in_memory(rows: pa.Table, filter: str) -> pa.Table:
    with translated():
        return lance.write_dataset(rows, f"memory://{uuid.uuid4().hex}").to_table(filter=filter)


def without_locations(plan: str) -> str:
    return _LOCATION.sub("uri=…", plan)
