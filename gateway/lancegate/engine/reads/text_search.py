"""Puts a text search into Lance's terms, so that it finds the same rows with an index and without one."""

import copy
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import lance
from cachetools import LRUCache
from lance import query as fts

from lancegate.core.arrow.column_paths import without_list_items
from lancegate.core.processes import caches
from lancegate.core.searches import Boolean, Boost, CombinedFields, Match, MultiMatch, Phrase, TextQuery, leaves
from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Snapshot

Settings = Mapping[str, Any]  # of a full-text index, as Lance names them

_ANALYSIS = (
    *("base_tokenizer", "language", "max_token_length", "lower_case", "stem", "remove_stop_words", "custom_stop_words"),
    *("ascii_folding", "split_identifiers", "split_on_numerics", "preserve_original", "index_operators"),
)


@dataclass(frozen=True)
class _Index:
    name: str
    column: str
    settings: Settings
    is_partial: bool  # it lacks some of the rows


_indexes: WeakKeyDictionary[Snapshot, list[_Index]] = WeakKeyDictionary()
_stand_ins: LRUCache[object, tuple[lance.LanceDataset, list[_Index]]] = LRUCache(32)
_lock = threading.Lock()
caches.holds_values_in(_stand_ins, _lock)


def indexed_columns(snapshot: Snapshot) -> list[str]:
    return list(dict.fromkeys(index.column for index in _indexes_of(snapshot)))


def _indexes_of(snapshot: Snapshot) -> list[_Index]:
    if snapshot not in _indexes:
        with translated():
            _indexes[snapshot] = _describe(snapshot.dataset)
    return _indexes[snapshot]


def _describe(dataset: lance.LanceDataset) -> list[_Index]:
    found: list[_Index] = []
    for index in (each for each in dataset.describe_indices() if each.index_type == "Inverted"):
        covered = {number for segment in index.segments for number in segment.fragment_ids}
        is_partial = any(each.fragment_id not in covered or each.metadata.overlays for each in dataset.get_fragments())
        columns = (without_list_items(dataset.schema, name) for name in index.field_names)
        found += (_Index(index.name, column, index.details or {}, is_partial) for column in columns)
    return found


def prepare(
    snapshot: Snapshot, query: TextQuery, default_settings: Callable[[str], Settings]
) -> tuple[Snapshot, dict[str, Any]]:
    """What to search, and the scanner's options. Every part of the query must name its column by now.

    Lance reads the rows that an index lacks with that index's tokenizer. But with no index it minds letter case, and
    on an index with no positions it refuses phrases. Such a column is searched in a clone of the manifest, held in
    memory, that has an empty index on it.
    """
    indexes = _indexes_of(snapshot)
    lacking = frozenset(
        (leaf.column, leaf.granularity)
        for leaf in leaves(query)
        if not any(_serves(index, leaf) for index in indexes if index.column == leaf.column)
    )
    if lacking:
        with _lock:
            known = _stand_ins.get((snapshot.serial, lacking))
        dataset, indexes = known or _with_empty_indexes(snapshot, dict(lacking), default_settings)
        with _lock:
            _stand_ins[snapshot.serial, lacking] = dataset, indexes
        snapshot = copy.copy(snapshot)
        snapshot.dataset = dataset
    with translated():
        text = _Translator({index.column: index.settings for index in indexes}).translate(query)
    # Beside a partial index, Lance loses the matches of one of a query's parts if a scalar index serves the filter.
    columns = {leaf.column for leaf in leaves(query)}
    has_parts = not isinstance(text, fts.MatchQuery | fts.PhraseQuery)
    is_at_risk = has_parts and any(index.is_partial for index in indexes if index.column in columns)
    return snapshot, {"full_text_query": text, "use_scalar_index": False if is_at_risk else None}


def _serves(index: _Index, leaf: Match | Phrase) -> bool:
    return isinstance(leaf, Match) or bool(index.settings.get("with_position", True))


def _with_empty_indexes(
    snapshot: Snapshot, granularities: Mapping[Any, str | None], default_settings: Callable[[str], Settings]
) -> tuple[lance.LanceDataset, list[_Index]]:
    with translated():
        clone = snapshot.dataset.shallow_clone(
            f"memory://{uuid.uuid4().hex}", (snapshot.branch, snapshot.version), snapshot.location.storage_options
        )
        for column, granularity in granularities.items():
            replaced = [index for index in _indexes_of(snapshot) if index.column == column]
            for index in replaced:
                clone.drop_index(index.name)
            settings = replaced[0].settings if replaced else default_settings(column)
            granularity = granularity or settings.get("document_granularity")
            analysis = {name: settings[name] for name in _ANALYSIS if name in settings}
            if analysis.get("base_tokenizer") == "ngram":  # the ngram tokenizer records no positions
                analysis["base_tokenizer"] = "icu"
            clone.create_scalar_index(
                column,
                "INVERTED",
                name=uuid.uuid4().hex,
                train=False,
                with_position=True,
                document_granularity=fts.DocumentGranularity(granularity or "row"),
                **analysis,
            )
        return clone, _describe(clone)


@dataclass(frozen=True)
class _Translator:
    settings: Mapping[str | None, Settings]  # by column

    def translate(self, query: TextQuery) -> fts.FullTextQuery:
        match query:
            case Match():
                return _match(query) if query.fuzziness == 0 else self._fuzzy(query)
            case Phrase():
                return fts.PhraseQuery(
                    query.terms, str(query.column), slop=query.slop, document_granularity=_granularity(query)
                )
            case Boost():
                positive, negative = self.translate(query.positive), self.translate(query.negative)
                return fts.BoostQuery(positive, negative, negative_boost=query.negative_boost)
            case MultiMatch():
                return self._multi_match(query.matches)
            case CombinedFields():
                return _over_columns(fts.CombinedFieldsQuery, query.matches)
            case Boolean():
                groups = {
                    fts.Occur.SHOULD: query.should,
                    fts.Occur.MUST: query.must,
                    fts.Occur.MUST_NOT: query.must_not,
                }
                return fts.BooleanQuery(
                    [(occur, self.translate(each)) for occur, group in groups.items() for each in group]
                )

    def _multi_match(self, matches: Sequence[Match]) -> fts.FullTextQuery:
        """Uses pylance's multi-match, which takes one text and no fuzziness, where it fits. Otherwise a Boolean query
        finds the same rows, with their scores added."""
        plain = Match(matches[0].terms, needs_all_terms=matches[0].needs_all_terms)
        if any(replace(each, column=None, boost=1.0) != plain for each in matches):
            return self.translate(Boolean(should=matches))
        return _over_columns(fts.MultiMatchQuery, matches)

    def _fuzzy(self, match: Match) -> fts.FullTextQuery:
        """Lance compares a fuzzy query's words, just as typed, with an index's lower-case stems. So they are given to
        it as the index would hold them, with and without stemming, beside the exact match."""
        settings = self.settings[match.column]
        analysis = {name: settings[name] for name in _ANALYSIS if name in settings}
        if analysis.get("base_tokenizer") == "ngram" or settings.get("lance_tokenizer") == "json":
            spellings = [[match.terms.lower() if analysis.get("lower_case", True) else match.terms]]
        else:
            ways: list[Settings] = [analysis, analysis | {"stem": False}]
            spellings = [[token.text for token in lance.tokenize(match.terms, **way)] for way in ways]
        near = [_with_typos(match, words) for words in dict.fromkeys(map(tuple, spellings)) if words]
        return fts.BooleanQuery([(fts.Occur.SHOULD, each) for each in (_match(replace(match, fuzziness=0)), *near)])


def _with_typos(match: Match, words: Sequence[str]) -> fts.FullTextQuery:
    """A fuzzy query for these words. Lance treats automatic fuzziness as 0, so its documented rule is applied here."""
    by_fuzziness = defaultdict(list)
    for word in words:
        by_fuzziness[match.fuzziness or (len(word) > 2) + (len(word) > 5)].append(word)
    occur = fts.Occur.MUST if match.needs_all_terms else fts.Occur.SHOULD
    parts = (replace(match, terms=" ".join(some), fuzziness=fuzziness) for fuzziness, some in by_fuzziness.items())
    return fts.BooleanQuery([(occur, _match(part)) for part in parts])


def _match(match: Match) -> fts.FullTextQuery:
    return fts.MatchQuery(
        match.terms,
        str(match.column),
        boost=match.boost,
        fuzziness=match.fuzziness or 0,
        max_expansions=match.max_expansions,
        operator=_operator(match),
        prefix_length=match.prefix_length,
        document_granularity=_granularity(match),
    )


def _over_columns(kind: Callable[..., fts.FullTextQuery], matches: Sequence[Match]) -> fts.FullTextQuery:
    columns, boosts = [str(each.column) for each in matches], [each.boost for each in matches]
    return kind(matches[0].terms, columns, boosts=boosts, operator=_operator(matches[0]))


def _operator(match: Match) -> fts.FullTextOperator:
    return fts.FullTextOperator.AND if match.needs_all_terms else fts.FullTextOperator.OR


def _granularity(leaf: Match | Phrase) -> fts.DocumentGranularity | None:
    return fts.DocumentGranularity(leaf.granularity) if leaf.granularity else None
