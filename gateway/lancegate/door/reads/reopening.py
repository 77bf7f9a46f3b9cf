"""Gives a caller who reads a table again and again the same handle, for as long as a new one would be no different."""

import threading

from cachetools import TTLCache

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import At, TableRef
from lancegate.core.processes import caches, changes
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.records.audit import log
from lancegate.records.audit.models import Result

_open: TTLCache[tuple[Caller, TableRef, At, str], tuple[OpenTable, log.Entry]] = TTLCache(64, changes.LIFETIME)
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
    # On S3, ``is_current`` might miss a commit of the last second. With a write spec, each handle holds fresh rows.
    if not (table.record.catalog.is_on_s3 or table.has_write_spec):
        with _lock:
            _open[key] = table, table.audit_entry(Action.SELECT, detail, Result.SERVED)
    return table
