"""Reads the pieces of a history: which stored rows pass the filter, and what they hold."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import cachedmethod
from lance.file import LanceFileReader

from lancegate.core.arrow.columns import contains_blob, is_text, plain_type
from lancegate.core.arrow.dictionaries import dictionaries_in, has_dictionary, trimmed
from lancegate.core.errors import InvalidInput, TableUnreadable
from lancegate.engine.erasure.values import LONGEST, SHORTEST, Values, Wanted, as_words, cast_or_null, is_plain
from lancegate.engine.failures import EvaluationFailed, translated
from lancegate.engine.format import blanking, descriptors
from lancegate.engine.format.descriptors import Kind
from lancegate.engine.format.histories import History, Piece, Version
from lancegate.engine.format.stored_manifests import STABLE_ROW_IDS
from lancegate.engine.reads import keys
from lancegate.engine.reads.scans import ROW_ID
from lancegate.engine.storage.locations import Location

Rows = dict[Piece, set[int]]  # offsets
Binding = dict[str, Any]  # for each of the filter's columns, the field that it is in some version

_ROWS_TAKEN = 1024
_COMPARED_AS = {pa.string(): pa.large_string(), pa.float16(): pa.float32()}


@dataclass(frozen=True, slots=True)
class Row:
    is_blank: bool
    cells: dict[str, tuple[pa.Field, Hashable]]  # only the cells that could be a key
    external: tuple[str, ...]  # the URIs of blobs
    managed: tuple[str, ...]


class Search:
    """Searches pieces and caches the results, which is safe because data files never change."""

    def __init__(self, wanted: Wanted, on_progress: Callable[[], None], *, needs_all: bool) -> None:
        self.wanted, self._on_progress, self._needs_all = wanted, on_progress, needs_all
        self._bindings: dict[Version, Binding] = {}
        self._known: dict[Hashable, Any] = {}
        self._rows: dict[Piece, dict[int, Row]] = defaultdict(dict)

    def bind(self, history: History, member_id: str) -> None:
        """Follow the filter's columns from its own version to every other, through renames and casts."""
        neighbours = defaultdict(list)
        for version in history.versions:
            if version.parent:
                neighbours[version].append(version.parent)
                neighbours[version.parent].append(version)
        own, point = [each for each in history.versions if each.line.member.id == member_id], self.wanted.point
        starts = [each for each in own if (each.line.branch, each.number) == (point.branch, point.version)]
        self._bindings = {}
        for start in (*starts, *(each for each in own if each.is_head), *reversed(history.versions)):
            if start not in self._bindings:
                self._bindings[start] = {name: _named(start, name) for name in self.wanted.schema.names}
                waiting = [start]
                for version in waiting:
                    for other in (each for each in neighbours[version] if each not in self._bindings):
                        self._bindings[other] = _carried(self._bindings[version], version, other)
                        waiting.append(other)

    def names(self, piece: Piece, columns: Collection[str]) -> dict[str, str]:
        """Maps each of these filter columns that the piece has to its name in the piece."""
        binding = self._bindings[piece.version]
        return {name: binding[name].name for name in columns if binding[name] is not None}

    def scan(self, piece: Piece, names: Collection[str], *, with_row_id: bool = False) -> Iterator[tuple[int, Any]]:
        asked = list(dict.fromkeys(names))
        for start, batch in piece.scan(asked, with_row_id=with_row_id or not asked):
            self._on_progress()
            yield start, batch

    def matches(self, piece: Piece) -> set[int]:
        return set(self._matching(piece, self.names(piece, self.wanted.columns)))

    @cachedmethod(lambda self: self._known, key=lambda _, piece, names: (piece, tuple(names.items())))
    def _matching(self, piece: Piece, names: dict[str, str]) -> set[int]:
        found: set[int] = set()
        for start, batch in self.scan(piece, names.values()):
            if (passes := self._passing({name: batch[own] for name, own in names.items()}, len(batch))) is None:
                break
            found.update(_offsets(passes, start))
        return found

    def _passing(self, given: dict[str, pa.Array], count: int) -> pa.Array | None:
        try:
            return self.wanted.passing(given, count, needs_all=self._needs_all)
        except EvaluationFailed:  # its message may quote a value
            raise InvalidInput(
                "The filter fails on some row, which may be a deleted one, for example in a cast or a division."
            ) from None

    @cachedmethod(lambda self: self._known, key=lambda _, piece, texts: (piece, frozenset(texts)))
    def holding(self, piece: Piece, texts: Collection[str]) -> dict[int, set[str]]:
        """For each row that has one of these texts as a whole cell, its offset and the texts that it has."""
        found, sought = defaultdict(set), pa.array(texts, pa.large_string())
        for offset, text in self._texts(piece, lambda values: pc.is_in(values, sought)) if texts else ():
            found[offset].add(text)
        return dict(found)

    @cachedmethod(lambda self: self._known, key=lambda _, piece, texts: (piece, "inside", frozenset(texts)))
    def mentioning(self, piece: Piece, texts: Collection[str]) -> dict[int, set[str]]:
        """As ``holding``, but also finds them inside longer text and in any letter case. Returns them in lower case."""
        found, words = defaultdict(set), as_words(texts, re.IGNORECASE)
        choice = "|".join("".join(f"\\x{{{ord(letter):x}}}" for letter in text) for text in texts)
        rough = partial(pc.match_substring_regex, pattern=choice, ignore_case=True)
        for offset, text in self._texts(piece, rough) if texts else ():
            for word in words.findall(text):
                found[offset].add(word.lower())
        return dict(found)

    def _texts(self, piece: Piece, test: Callable[[pa.Array], pa.Array]) -> Iterator[tuple[int, str]]:
        names = [each.name for each in piece.version.columns if "string" in each.type]
        for start, batch in self.scan(piece, names) if names else ():
            for values in (each.cast(pa.large_string()) for each in batch.columns if _is_text(each.type)):
                passes = test(values).fill_null(False)
                yield from zip(_offsets(passes, start), values.filter(passes).to_pylist(), strict=True)

    def dictionaries(self, piece: Piece, keep: Callable[[Any], Any] | None = None) -> Iterator[tuple[int, pa.Array]]:
        """Each dictionary of the piece, with its column's id. Given ``keep``, which picks among offsets, a dictionary
        has only the values that those rows use."""
        if not any(each.type.startswith("dict:") for each in piece.version.header.fields):
            return
        with translated(TableUnreadable):
            encoded = {each.name for each in piece.open().schema if has_dictionary(each.type)}
        ids = {each.name: each.id for each in piece.version.columns if each.name in encoded}
        for start, batch in self.scan(piece, ids):
            if keep:
                batch = trimmed(batch.filter(keep(np.arange(start, start + len(batch)))), batch.schema)
            for name, number in ids.items():
                for values in dictionaries_in(batch[name]):
                    yield number, values.cast(_COMPARED_AS.get(values.type, values.type))

    def in_file(self, file: Location, values: Values) -> bool | None:
        """Whether a data file has a matching row or an erased text, going by its own column names. None if unknown."""
        try:
            with translated(TableUnreadable):
                schema = LanceFileReader(file.lance_uri, file.storage_options).metadata().schema
                named = {name: each.name for name in self.wanted.columns for each in schema if _is_called(each, name)}
                texts = [each.name for each in schema if is_text(each.type) or has_dictionary(each.type)]
                names, can_tell = list(dict.fromkeys([*named.values(), *texts])), len(named) == len(self.wanted.columns)
                reader = LanceFileReader(file.lance_uri, file.storage_options, columns=names or None)
                for batch in reader.read_all(batch_size=2**14).to_batches():
                    self._on_progress()
                    passes = self._passing({name: batch[own] for name, own in named.items()}, len(batch))
                    stored = (each for name in texts for each in (batch[name], *dictionaries_in(batch[name])))
                    tests = [
                        pc.is_in(each.cast(pa.large_string()), values.array) for each in stored if is_text(each.type)
                    ]
                    if any(each is not None and pc.any(each).as_py() for each in (passes, *tests)):
                        return True
                return False if can_tell else None
        except TableUnreadable:  # it is torn, or in Lance's oldest format
            return values.are_in_file(file) or None

    def has_identity(self, piece: Piece) -> bool:
        return bool(self._key_of(piece) or piece.version.header.reader_features & STABLE_ROW_IDS)

    def _key_of(self, piece: Piece) -> dict[str, str]:
        names = self.names(piece, self.wanted.key)
        return names if len(names) == len(self.wanted.key) else {}

    def identities(
        self, piece: Piece, is_asked: Callable[[int, dict[str, pa.Array]], Any]
    ) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The primary key and the stable id, if any, of the rows that ``is_asked`` picks in each batch."""
        key, is_stable = self._key_of(piece), bool(piece.version.header.reader_features & STABLE_ROW_IDS)
        for start, batch in self.scan(piece, key.values(), with_row_id=is_stable) if key or is_stable else ():
            columns = {
                name: cast_or_null(batch[own], plain_type(self.wanted.schema.field(name).type))
                for name, own in key.items()
            }
            columns |= {ROW_ID: batch[ROW_ID]} if is_stable else {}
            passes = is_asked(start, columns)
            offsets, found = (
                _offsets(passes, start),
                {name: keys.key_values(each.filter(passes)) for name, each in columns.items()},
            )
            if is_stable:
                yield from ((offset, (ROW_ID, each)) for offset, each in zip(offsets, found.pop(ROW_ID), strict=True))
            if key:
                whole = zip(offsets, zip(*found.values(), strict=True), strict=True)
                yield from ((offset, (self.wanted.key[0], *each)) for offset, each in whole if None not in each)

    def rows(self, piece: Piece, offsets: Collection[int]) -> dict[int, Row]:
        known = self._rows[piece]
        new = sorted(set(offsets) - known.keys())
        for start in range(0, len(new), _ROWS_TAKEN):
            self._on_progress()
            some = new[start : start + _ROWS_TAKEN]
            with translated(TableUnreadable):
                dataset = piece.open()
                known.update(zip(some, _rows(dataset.schema, dataset.take(some)), strict=True))
        return {offset: known[offset] for offset in offsets}


def _offsets(passes: Any, start: int) -> list[int]:
    return list((np.flatnonzero(np.asarray(passes)) + start).tolist())


def _is_text(kind: pa.DataType) -> bool:
    return is_text(kind.value_type if pa.types.is_dictionary(kind) else kind)


def _is_called(field: Any, name: str) -> bool:
    return bool(field.name.casefold() == name.casefold())


def _named(version: Version, name: str) -> Any:
    alike = [each for each in version.columns if _is_called(each, name)]
    return min(alike, key=lambda each: each.name != name, default=None)


def _carried(binding: Binding, version: Version, other: Version) -> Binding:
    """Carries a binding from ``version`` to its neighbour ``other``. Field ids hold while the two share a data file. An
    overwrite assigns them anew, and a cast changes its column's id."""
    if version.schema_key == other.schema_key:
        return binding
    files = {name for fragment in version.fragments for name in fragment.piece.names}
    keeps_ids = any(name in files for fragment in other.fragments for name in fragment.piece.names)
    before = {each.name for each in version.columns}

    def find(name: str, field: Any) -> Any:
        if field is None:
            return _named(other, name)
        same = next((each for each in other.columns if (each.id, each.type) == (field.id, field.type)), None)
        if keeps_ids and same is not None:
            return same
        named = _named(other, field.name)
        return same if named is None and same is not None and same.name not in before else named

    return {name: find(name, field) for name, field in binding.items()}


def _rows(schema: pa.Schema, taken: pa.Table) -> Iterator[Row]:
    columns = [(field, taken[field.name].combine_chunks()) for field in schema]
    blanks = [blanking.are_blank(field, values) for field, values in columns]
    simple = [(field, keys.key_values(each)) for field, each in columns if is_plain(field) and keys.can_be_key(field)]
    blobs = [(field, values.to_pylist()) for field, values in columns if contains_blob(field)]
    for number in range(len(taken)):
        cells = [cell for field, values in blobs for cell in blanking.cells(field, values[number])]
        outside = list(filter(None, map(descriptors.reference, cells)))
        uris = [tuple(each.uri for each in outside if each.kind == kind) for kind in (Kind.EXTERNAL, Kind.MANAGED)]
        short = {field.name: (field, each[number]) for field, each in simple if _is_short(each[number])}
        yield Row(all(each[number] for each in blanks), short, *uris)


def _is_short(value: Hashable) -> bool:
    return value is not None and not (isinstance(value, str | bytes) and len(value) > LONGEST)


def texts_of(row: Row, names: Collection[str]) -> Iterator[str]:
    for name, (_, value) in row.cells.items():
        if name in names and isinstance(value, str) and len(value) >= SHORTEST:
            yield value
