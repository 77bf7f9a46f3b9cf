"""Gives a caller who reads a table again and again the same handle, for as long as a new one would be no different."""

import threading

from cachetools import LRUCache

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import At, TableRef
from lancegate.core.processes import caches
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.records.audit import log
from lancegate.records.audit.models import Result

_open: LRUCache[tuple[Caller, TableRef, At, str], tuple[OpenTable, log.Entry]] = LRUCache(64)
_lock = threading.Lock()
caches.holds_values_in(_open, _lock)


def open_to_read(caller: Caller, ref: TableRef, at: At, detail: str) -> OpenTable:
    """As ``open_table`` to select. A handle serves again only if this read is counted in its audit record."""
    key = caller, ref, at, detail
    with _lock:
        known = _open.get(key)
    if known is not None and known[0].is_current() and log.fold_into_record(known[1]):
        return known[0]
    table = open_table(caller, ref, Action.SELECT, at, detail=detail)
    if not table.record.catalog.is_on_s3:  # there, ``is_current`` might miss a commit of the last second
        with _lock:
            _open[key] = table, table.audit_entry(Action.SELECT, detail, Result.SERVED)
    return table
