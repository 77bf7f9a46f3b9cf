"""Remembers a hash of each key of the tables that this process writes often, to tell at once that a key is new.

An index takes some 25 µs for each scattered key, and covers no fragment that was added since its last refresh. The
hashes are of every key in the data files seen so far, deleted rows included. Those files never change, so the hashes
can only be too many, and a key that has one of them is then looked up in the table.
"""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from cachetools import LRUCache
from lance.fragment import FragmentMetadata

from lancegate.core.processes import caches
from lancegate.engine import fragments
from lancegate.engine.failures import translated
from lancegate.engine.format import file_versions
from lancegate.engine.fragments import NO_ROWS, Numbers, is_among
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes.primary_keys import Key

MAX_HASHES = 2**25  # of 8 bytes each, in one process
_MIN_WEIGHT = 2**14  # which bounds the number of tables
_RECENT_HASHES = 2**16
_SECONDS_A_NUMBER, _SECONDS_A_TEXT = 3e-8, 4e-7  # about what it takes to read, hash and sort one
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class _Known:
    files: set[Hashable] = field(default_factory=set)
    older: Numbers = field(default_factory=lambda: NO_ROWS)  # sorted
    recent: Numbers = field(default_factory=lambda: NO_ROWS)  # sorted, and few, so that adding to them is cheap
    seconds_without: float = 0  # spent on lookups that hashes would have spared

    def __len__(self) -> int:
        return len(self.older) + len(self.recent)


_tables: LRUCache[Hashable, _Known] = LRUCache(MAX_HASHES, lambda known: max(len(known), _MIN_WEIGHT))
_lock = threading.Lock()
caches.holds_values_in(_tables, _lock)


@contextmanager
def narrowed(snapshot: Snapshot, key: Key, keys: pa.Table) -> Iterator[pa.Table]:
    """Yields the keys that the table may hold, for the ``with`` block to look up.

    A table is hashed only once its lookups have cost as much as hashing would, so a single write never pays for it.
    """
    fields = (each for each in snapshot.dataset.lance_schema.fields() if each.name() in key.columns)
    ids = tuple((each.id(), each.name()) for each in fragments.nested_fields(fields))  # names can move between fields
    name = snapshot.root, ids, tuple(key.parts), str(keys.schema)
    with _lock:
        known = _tables.pop(name, None)  # removed, so that no other thread sees it half updated
    with translated():
        rows = snapshot.dataset.count_rows()
    if known is None or len(known) > max(4 * rows, _RECENT_HASHES):  # most hashes are of rows that are long gone
        known = _Known()
    cost = sum(_SECONDS_A_NUMBER if _is_number(kind) else _SECONDS_A_TEXT for kind in keys.schema.types)
    is_worth_it = rows <= MAX_HASHES and known.seconds_without > rows * cost
    if is_worth_it and not file_versions.is_legacy(snapshot.dataset):
        _catch_up(known, snapshot, key)
        hashes = _hashed(keys)
        keys = keys.filter(is_among(hashes, known.older) | is_among(hashes, known.recent))
    started = time.monotonic()
    yield keys
    known.seconds_without += time.monotonic() - started
    if len(known) <= MAX_HASHES:
        with _lock:
            _tables[name] = known


def _catch_up(known: _Known, snapshot: Snapshot, key: Key) -> None:
    with translated():
        present = {_files(each.metadata): each for each in snapshot.dataset.get_fragments()}
    if new := [fragment for files, fragment in present.items() if files not in known.files]:
        pieces = key.read(snapshot.dataset, fragments=new, with_row_id=True, include_deleted_rows=True)
        hashes = (_hashed(piece.select(range(len(key.parts)))) for piece in pieces)
        known.recent = np.sort(np.concatenate([known.recent, *hashes]))
    if len(known.recent) > _RECENT_HASHES:
        both = np.concatenate([known.older, known.recent])
        both.sort(kind="stable")  # which merges two sorted runs in one pass
        known.older, known.recent = both[np.append(True, both[1:] != both[:-1])], NO_ROWS
    known.files = set(present)


def _files(fragment: FragmentMetadata) -> Hashable:
    return *(file.path for file in fragment.files), *fragments.overlays(fragment)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) and not pa.types.is_boolean(kind) and kind.byte_width <= 8)


def _hashed(keys: pa.Table) -> Numbers:
    hashes = np.zeros(len(keys), np.uint64)
    for column in keys.columns:
        if _is_number(column.type):
            bits = column.combine_chunks().view(pa.type_for_alias(f"uint{column.type.bit_width}")).to_numpy()
        else:
            bits = np.fromiter(map(hash, column.to_pylist()), np.int64, len(column)).view(np.uint64)
        hashes = hashes * _ODD + bits
    return hashes
