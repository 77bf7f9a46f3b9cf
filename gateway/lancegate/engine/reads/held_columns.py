"""Caches in memory the columns that searches and whole scans return, for tables that are small enough and read often.

Lance reads each column of each hit by itself. On a disk that is a third of a search's time, and on S3 most of it.
"""

import threading
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from cachetools import LRUCache

from lancegate.core.arrow.columns import contains_blob
from lancegate.core.arrow.dictionaries import has_dictionaries
from lancegate.core.errors import LancegateError
from lancegate.core.processes import caches
from lancegate.core.searches import DISTANCE, SCORE
from lancegate.engine import fragments
from lancegate.engine.format import allowlists, file_versions
from lancegate.engine.reads import scans, searches
from lancegate.engine.reads.scans import ROW_ID
from lancegate.engine.snapshots import Snapshot

MOST_HITS = 256
# A load waits for one scan, or one search per this many bytes, so a table that keeps changing is not loaded again and
# again.
BYTES_A_SEARCH = 4 * 2**20
_LEAST_WEIGHT = 4096


@dataclass(frozen=True)
class _Held:
    batches: list[pa.RecordBatch]  # in the table's order, with their row ids last
    row_ids: npt.NDArray[np.uint64]  # in order
    places: npt.NDArray[np.int64]  # for each row id: its batch in the upper 32 bits, and its row in the lower

    def take(self, row_ids: pa.Array) -> pa.RecordBatch:
        """The rows with these ids. It is plain Python, as NumPy's calls would take longer for so few rows."""
        known, places, rows = self.row_ids.data, self.places.data, []
        for row_id in row_ids.to_pylist():
            if (at := bisect_left(known, row_id)) == len(known) or known[at] != row_id:
                raise LookupError("A search found a row that its version does not have.")
            rows.append(self.batches[places[at] >> 32].slice(places[at] & 0xFFFFFFFF, 1))
        return pa.concat_batches(rows) if rows else self.batches[0].slice(0, 0)

    def scan(self, allowlist: bytes | None, offset: int) -> Iterator[pa.RecordBatch]:
        allowed = None if allowlist is None else allowlists.parsed(allowlist)
        for batch in self.batches:
            rows = batch if allowed is None else batch.filter(fragments.is_among(batch[ROW_ID].to_numpy(), allowed))
            if offset < len(rows):
                yield rows.slice(offset)
            offset = max(offset - len(rows), 0)


@dataclass
class _Entry:
    serial: int
    searches_to_wait: int  # negative while loading, once loaded, or if it cannot be cached
    held: _Held | None = None
    weight: int = _LEAST_WEIGHT


_entries: LRUCache[Hashable, _Entry] = LRUCache(0)
_lock = threading.Lock()
_loading = threading.Lock()
caches.holds_values(lambda: set_size(int(_entries.maxsize)))


def set_size(most_bytes: int) -> None:
    """Sets the cache's size. A process that does not call this caches nothing."""
    global _entries
    _entries = LRUCache(most_bytes, lambda entry: entry.weight)


def read(
    snapshot: Snapshot, rows: scans.Rows, columns: Sequence[str] | Mapping[str, str], options: Mapping[str, Any]
) -> pa.RecordBatchReader | None:
    """As ``scans.read``, from the cache. None unless this is a search for a few rows, or a scan to the table's end,
    and its columns are cached."""
    if options["order"] or isinstance(columns, Mapping):
        return None
    if "nearest" in options or "full_text_query" in options:
        hits = options["nearest"]["k"] if "nearest" in options else options["limit"]
        return _search(snapshot, rows, columns, options) if hits and hits <= MOST_HITS else None
    is_whole = options["limit"] is None and "fragments" not in options and rows.row_ids is None
    is_known = rows.allowlist is None and (rows.filter is None or rows.passing is not None)
    if not (is_whole and is_known and columns) or (held := _held(snapshot, tuple(columns), is_scan=True)) is None:
        return None
    names = [*columns, *[ROW_ID] * options["with_row_id"]]
    batches = (batch.select(names) for batch in held.scan(rows.passing, options["offset"] or 0))
    return pa.RecordBatchReader.from_batches(held.batches[0].select(names).schema, batches)


def _search(
    snapshot: Snapshot, rows: scans.Rows, columns: Sequence[str], options: Mapping[str, Any]
) -> pa.RecordBatchReader | None:
    scores = [name for name in columns if name in (DISTANCE, SCORE)]
    stored = tuple(name for name in columns if name not in scores)
    if not stored or (held := _held(snapshot, stored)) is None:
        return None
    found = scans.read(snapshot, rows, scores, **{**options, "with_row_id": True})
    own = {field.name: field for schema in (found.schema, held.batches[0].schema) for field in schema}
    names = dict.fromkeys(
        [*columns, *(name for name in found.schema.names if name != ROW_ID or options["with_row_id"])]
    )
    schema = pa.schema(map(own.get, names), held.batches[0].schema.metadata)

    def filled(batch: pa.RecordBatch) -> pa.RecordBatch:
        values = held.take(batch[ROW_ID])
        return pa.RecordBatch.from_arrays(
            [(values if each in stored else batch)[each] for each in names], schema=schema
        )

    return pa.RecordBatchReader.from_batches(schema, map(filled, found))


def _held(snapshot: Snapshot, columns: tuple[str, ...], *, is_scan: bool = False) -> _Held | None:
    entries, name = _entries, (snapshot.location, snapshot.at, columns)
    if entries.maxsize < _LEAST_WEIGHT or snapshot.memwal is not None:
        return None
    with _lock:
        entry = entries.get(name)
    if entry is None or entry.serial != snapshot.serial:
        entry = _Entry(snapshot.serial, _searches_to_pay(snapshot, columns, entries.maxsize))
        with _lock:
            entries[name] = entry
    if entry.searches_to_wait > 0:
        entry.searches_to_wait = 0 if is_scan else entry.searches_to_wait - 1
    elif entry.searches_to_wait == 0 and _loading.acquire(blocking=False):
        entry.searches_to_wait = -1
        threading.Thread(
            target=_load, args=(snapshot, columns, entries, name), name="held columns", daemon=True
        ).start()
    return entry.held


def _searches_to_pay(snapshot: Snapshot, columns: tuple[str, ...], room: float) -> int:
    fields = [field for field in snapshot.schema if field.name in columns]
    if len(fields) < len(columns) or any(map(contains_blob, fields)) or has_dictionaries(fields):
        return -1
    size = sum(each.size for each in fragments.contents(snapshot).values())
    return -1 if size > 8 * room or file_versions.is_legacy(snapshot.dataset) else 1 + size // BYTES_A_SEARCH


def _load(snapshot: Snapshot, columns: tuple[str, ...], entries: LRUCache[Hashable, _Entry], name: Hashable) -> None:
    batches, row_ids, weight = [], [], _LEAST_WEIGHT
    try:
        for batch in scans.read(snapshot, scans.Rows(), columns, with_row_id=True, **searches.STREAMING):
            if (weight := weight + batch.get_total_buffer_size() + 16 * len(batch)) > entries.maxsize:
                return
            row_ids.append(batch[ROW_ID].to_numpy())
            batches.append(batch)
        if batches:
            places = np.concatenate([np.arange(len(each)) + (number << 32) for number, each in enumerate(row_ids)])
            order = (every := np.concatenate(row_ids)).argsort()
            with _lock:
                if name in entries and entries[name].serial == snapshot.serial:
                    entries[name] = _Entry(snapshot.serial, -1, _Held(batches, every[order], places[order]), weight)
    except LancegateError:  # a search will hit the same error, and report it
        return
    finally:
        _loading.release()
