"""The rows that pass a row filter, as a bitmap that Lance takes in place of the filter.

A row filter is the same for every query of its user. So it is evaluated once for each fragment, and after a commit
only for the fragments that changed.
"""

import threading
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache
from lance.fragment import LanceFragment

from lancegate.core.processes import caches
from lancegate.engine import fragments
from lancegate.engine.failures import EvaluationFailed
from lancegate.engine.format import allowlists, file_versions
from lancegate.engine.reads import scans
from lancegate.engine.snapshots import Snapshot

CACHE_BYTES = 256 * 2**20
_FRAGMENT_BYTES = 1000
# Reading every row and then filtering is quicker than picking rows out, if there is a gap this often.
_ROWS_A_GAP = 8


@dataclass(frozen=True)
class _Part:
    contents: Hashable
    row_ids: allowlists.RowIds
    gaps: int


@dataclass(frozen=True)
class PassingRows:
    allowlist: bytes
    are_scattered: bool
    serial: int  # of the snapshot
    parts: Mapping[int, _Part]


_known: LRUCache[Hashable, PassingRows] = LRUCache(
    CACHE_BYTES, lambda each: 2 * len(each.allowlist) + _FRAGMENT_BYTES * (len(each.parts) + 1)
)
_lock = threading.Lock()
caches.holds_values_in(_known, _lock)


def of(snapshot: Snapshot, row_filter: str) -> PassingRows | None:
    """The rows that pass, or None if Lance needs the filter itself. The filter must be deterministic."""
    name = snapshot.location, snapshot.at, row_filter
    with _lock:
        known = _known.get(name)
    if known is not None and known.serial == snapshot.serial:
        return known
    is_about_places = any(column in row_filter for column in scans.SYSTEM_COLUMNS)
    if is_about_places or snapshot.fresh_rows() or file_versions.is_legacy(snapshot.dataset):
        return None
    try:
        parts = _parts(snapshot, row_filter, known.parts if known else {})
    except EvaluationFailed:  # it failed on a row that the query itself may never read
        return None
    allowlist = allowlists.serialized(part.row_ids for part in parts.values())
    are_scattered = sum(part.gaps for part in parts.values()) * _ROWS_A_GAP > scans.count(snapshot, None)
    passing = PassingRows(allowlist, are_scattered, snapshot.serial, parts)
    with _lock, suppress(ValueError):  # it is larger than the cache
        _known[name] = passing
    return passing


def _parts(snapshot: Snapshot, row_filter: str, earlier: Mapping[int, _Part]) -> dict[int, _Part]:
    contents = fragments.contents(snapshot)
    parts = {number: part for number, part in earlier.items() if contents.get(number) == part.contents}
    if not (new := [number for number in contents if number not in parts]):
        return parts
    found: dict[int, allowlists.RowIds] = {number: {} for number in new}
    gaps = dict.fromkeys(new, 0)
    chosen = [LanceFragment(snapshot.dataset, number) for number in new] if parts else None
    options: dict[str, Any] = {"with_row_id": True, "with_row_address": True, "batch_size": 2**16}
    for batch in scans.read(snapshot, scans.Rows(row_filter), [], fragments=chosen, **options):
        row_ids, addresses = batch[scans.ROW_ID].to_numpy(), batch[scans.ADDRESS].to_numpy()
        numbers = addresses >> fragments.OFFSET_BITS
        for number in np.unique(numbers).tolist():
            allowlists.add(found[number], row_ids[numbers == number])
            gaps[number] += int(np.count_nonzero(np.diff(addresses[numbers == number]) != 1))
    return parts | {number: _Part(contents[number], found[number], gaps[number]) for number in new}
