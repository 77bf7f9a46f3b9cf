"""Maps from key to blob descriptor, for columns in which many different keys are looked up, as in a training epoch.

A scan costs some milliseconds however few keys it asks for. A map answers in microseconds, and a commit leaves it
as it is, but for the fragments that the commit changed.
"""

import threading
from bisect import bisect_left
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from cachetools import LRUCache

from lancegate.core.arrow.columns import is_blob
from lancegate.core.errors import LancegateError, TooLarge
from lancegate.core.processes import caches
from lancegate.engine import fragments
from lancegate.engine.reads import keys, scans
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.snapshots import Snapshot

MAX_ROWS = 4_000_000  # in all the maps of a process
# Lookups earn the credit that a map's upkeep spends, so it at worst doubles their work. The unit is one row mapped.
WORTH_OF_A_LOOKUP = 10_000
COST_OF_STARTING = 8 * WORTH_OF_A_LOOKUP
COST_OF_LISTING_A_FRAGMENT = 100
COST_OF_FAILING = 10 * MAX_ROWS

_LEAST_WEIGHT = 1000
_MAX_BYTES_A_ROW = 200  # long keys or URIs would outgrow the memory that MAX_ROWS stands for


@dataclass(frozen=True)
class Cells:
    """Which cells to read: those of one column, by key, in the rows that pass a filter."""

    column: str
    key: pa.Field
    row_filter: str | None
    also: tuple[str, ...] = ()  # other columns of those rows

    def read(self, snapshot: Snapshot, rows: scans.Rows, **options: Any) -> pa.RecordBatchReader:
        by_row_id = self.key.name == scans.ROW_ID
        columns = list(dict.fromkeys([self.column, *([] if by_row_id else [self.key.name]), *self.also]))
        return scans.read(snapshot, rows, columns, with_row_address=True, with_row_id=by_row_id, **options)


@dataclass(frozen=True)
class _Part:
    """Some fragments' rows, in the order of their keys' hashes."""

    hashes: npt.NDArray[np.int64]
    rows: pa.RecordBatch

    @classmethod
    def of(cls, parts: list["_Part"]) -> "_Part":
        hashes = np.concatenate([part.hashes for part in parts])
        order = hashes.argsort(kind="stable")
        return cls(hashes[order], pa.concat_batches([part.rows for part in parts]).take(order))

    def without(self, fragment_ids: list[int]) -> "_Part":
        kept = ~np.isin(self.rows[ADDRESS].to_numpy() >> fragments.OFFSET_BITS, fragment_ids)
        return self if kept.all() else _Part(self.hashes[kept], self.rows.filter(kept))

    def with_hashes(self, wanted: set[int]) -> pa.RecordBatch | None:
        """The rows with these hashes. It uses bisect: NumPy's search releases the GIL, which takes longer to regain."""
        hashes, found = self.hashes.data, []
        for each in wanted:
            at = bisect_left(hashes, each)
            while at < len(hashes) and hashes[at] == each:
                found.append(at)
                at += 1
        return self.rows.take(pa.array(found, pa.int64())) if found else None


class _Map:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self.lock = threading.Lock()
        self._parts: list[_Part] = []  # each at most half the size of the one before
        self._mapped: dict[int, fragments.Contents] = {}  # each fragment's files, as they were when it was read
        self._wanted: dict[int, fragments.Contents] = {}  # each fragment's files in the newest snapshot
        self._serial = -1
        self._rows_to_read = 0
        self._credit = -COST_OF_STARTING

    @property
    def weight(self) -> int:
        return _LEAST_WEIGHT + sum(len(part.hashes) for part in self._parts)

    def parts_for(self, snapshot: Snapshot) -> list[_Part] | None:
        self._credit = min(self._credit + WORTH_OF_A_LOOKUP, MAX_ROWS)
        try:
            if snapshot.serial > self._serial and self._pays(COST_OF_LISTING_A_FRAGMENT * len(self._wanted)):
                self._compare(snapshot)
            if snapshot.serial == self._serial and self._mapped is not self._wanted and self._pays(self._rows_to_read):
                self._catch_up(snapshot)
        except LancegateError:  # the map is too large, or the filter fails on a row that no lookup would touch
            self._parts, self._mapped, self._serial, self._credit = [], {}, -1, -COST_OF_FAILING
        return self._parts if snapshot.serial == self._serial and self._mapped is self._wanted else None

    def _pays(self, cost: int) -> bool:
        if self._credit < cost:
            return False
        self._credit -= cost
        return True

    def _compare(self, snapshot: Snapshot) -> None:
        self._serial, self._wanted = snapshot.serial, fragments.contents(snapshot)
        listed = self._wanted.values()
        changed = [each for number, each in self._wanted.items() if self._mapped.get(number) != each]
        self._rows_to_read = sum(each.physical_rows or MAX_ROWS for each in changed)
        if sum(each.physical_rows or MAX_ROWS for each in listed) >= MAX_ROWS - _LEAST_WEIGHT:
            raise TooLarge("The table has too many rows to map.")

    def _catch_up(self, snapshot: Snapshot) -> None:
        outdated = [number for number, files in self._mapped.items() if self._wanted.get(number) != files]
        parts = [part.without(outdated) for part in self._parts] if outdated else list(self._parts)
        new = [number for number, files in self._wanted.items() if self._mapped.get(number) != files]
        if new and (pieces := self._read(snapshot, new)):
            parts.append(_Part.of(pieces))
        while len(parts) > 1 and 2 * len(parts[-1].hashes) >= len(parts[-2].hashes):
            parts[-2:] = [_Part.of(parts[-2:])]
        self._parts, self._mapped = parts, self._wanted

    def _read(self, snapshot: Snapshot, fragment_ids: list[int]) -> list[_Part]:
        chosen = [snapshot.dataset.get_fragment(number) for number in fragment_ids]
        pieces, room = [], _MAX_BYTES_A_ROW * (self._rows_to_read + _LEAST_WEIGHT)
        rows = scans.Rows(self._cells.row_filter)
        for batch in self._cells.read(snapshot, rows, fragments=chosen, use_scalar_index=False):
            if (room := room - batch.nbytes) < 0:
                raise TooLarge("The rows are too wide to map.")
            values = keys.key_values(batch[self._cells.key.name])
            pieces.append(_Part(np.fromiter(map(hash, values), np.int64, len(values)), batch))
        return pieces


_maps: LRUCache[Hashable, _Map] = LRUCache(MAX_ROWS, lambda each: each.weight)
_lock = threading.Lock()
caches.holds_values_in(_maps, _lock)


def look_up(snapshot: Snapshot, cells: Cells, values: Collection[Hashable]) -> list[pa.RecordBatch] | None:
    """Every row with one of these keys, and perhaps others. None if there is no map yet, and the caller must scan.

    The filter must give the same answer for a row whenever it is asked.
    """
    if not is_blob(snapshot.schema.field(cells.column)) or snapshot.memwal is not None:
        return None
    name = (snapshot.location, snapshot.at, cells)
    with _lock:
        known = _maps.get(name) or _maps.setdefault(name, _Map(cells))
    if not known.lock.acquire(timeout=0.05):  # the map is being built, and a scan is quicker than waiting
        return None
    try:
        parts = known.parts_for(snapshot)
        with _lock:
            _maps[name] = known  # so that the cache counts its new size
    finally:
        known.lock.release()
    if parts is None:
        return None
    wanted = set(map(hash, values))
    return [rows for part in parts if (rows := part.with_hashes(wanted)) is not None]
