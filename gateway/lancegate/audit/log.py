"""Writes audit records. A record is on disk before the call returns; if it cannot be, the call fails."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, takewhile
from typing import NamedTuple
from uuid import UUID

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from lancegate.audit import traffic
from lancegate.audit.models import AuditEvent, Outcome
from lancegate.core.caller import Caller
from lancegate.core.errors import Unavailable

logger = logging.getLogger(__name__)

FOLD_SECONDS = 60
FLUSH_SECONDS = 1
MAX_OPEN_FOLDS = 100_000
MAX_DETAIL_LENGTH = 1000

_COLUMNS = (
    'time, "user", viewed_by, action, outcome, "table", table_id, version, branch, way_in, address, detail, count'
)
_INSERT = f"INSERT INTO audit_auditevent ({_COLUMNS}) VALUES {{}} RETURNING id"
_ROW = f"({', '.join('%s' for _ in _COLUMNS.split(','))})"
_ROWS_A_STATEMENT = 256


class Entry(NamedTuple):
    """One decision. ``detail`` never holds a secret, a filter or a cell's value, other than a blob's key."""

    caller: Caller
    action: str
    allowed: bool
    table: str = ""
    table_id: UUID | None = None
    version: int | None = None
    branch: str | None = None
    detail: str = ""


@dataclass(slots=True)
class Fold:
    """A record on disk that stands for repeats of the same entry for a minute."""

    event_id: int
    ends: float
    repeats: int = 0


_lock = threading.Lock()
_folds: dict[Entry, Fold] = {}  # oldest first
_unflushed: dict[int, Fold] = {}
_flusher: threading.Thread | None = None


def record(*entries: Entry) -> None:
    """Write a record for each. Call this outside any transaction that a refusal would roll back."""
    _write((entry, 1) for entry in entries)


def record_reads(entries: Iterable[Entry]) -> None:
    """Record reads or refusals in one commit, folding repeats into the record that is already on disk."""
    new = Counter(entry for entry in entries if not fold_into_record(entry))
    if new:
        ids = _write(new.items())
        ends = time.monotonic() + FOLD_SECONDS
        opened = {entry: Fold(event_id, ends) for entry, event_id in zip(new, ids, strict=True)}
        transaction.on_commit(lambda: _remember(opened))


def fold_into_record(entry: Entry) -> bool:
    """Count a repeat without waiting. False if no record on disk stands for it, and so one must be written."""
    with _lock:
        fold = _folds.get(entry)
        if fold is None or time.monotonic() >= fold.ends:
            return False
        fold.repeats += 1
        _unflushed[fold.event_id] = fold
    return True


def _write(counted: Iterable[tuple[Entry, int]]) -> list[int]:
    """The records' ids, in order. Plain SQL: through the ORM, a record costs more than serving its blob."""
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    rows = [
        (
            now,
            entry.caller.user,
            entry.caller.viewed_by,
            str(entry.action),
            (Outcome.ALLOWED if entry.allowed else Outcome.DENIED).value,
            entry.table,
            entry.table_id and entry.table_id.hex,
            entry.version,
            entry.branch or "",
            entry.caller.way_in,
            entry.caller.address,
            entry.detail[:MAX_DETAIL_LENGTH].replace("\0", "\ufffd"),
            count,
        )
        for entry, count in counted
    ]
    ids: list[int] = []
    try:
        with transaction.atomic() if len(rows) > _ROWS_A_STATEMENT else nullcontext(), connection.cursor() as cursor:
            for start in range(0, len(rows), _ROWS_A_STATEMENT):
                some = rows[start : start + _ROWS_A_STATEMENT]
                cursor.execute(_INSERT.format(", ".join([_ROW] * len(some))), list(chain.from_iterable(some)))
                ids += sorted(event_id for (event_id,) in cursor.fetchall())
        return ids
    except DatabaseError as error:
        logger.error("The audit log cannot be written: %s", error)
        _end_all_folds()
        raise Unavailable("The audit log cannot be written, so nothing is served.") from error


def _remember(opened: dict[Entry, Fold]) -> None:
    global _flusher
    with _lock:
        for entry, fold in opened.items():
            _folds.pop(entry, None)
            if len(_folds) < MAX_OPEN_FOLDS and len(entry.detail) <= MAX_DETAIL_LENGTH:
                _folds[entry] = fold
        if _flusher is None:
            _flusher = threading.Thread(target=_flush_for_ever, name="audit-counts", daemon=True)
            _flusher.start()


def _end_all_folds() -> None:
    """After a failure, no read may lean on an old record: each must prove again that the log takes writes."""
    with _lock:
        _folds.clear()


def flush() -> None:
    """Add the repeats that were counted in this process to their records."""
    with _lock:
        now = time.monotonic()
        for entry, _ in list(takewhile(lambda item: item[1].ends <= now, _folds.items())):
            del _folds[entry]
        pending = [(fold, fold.repeats) for fold in _unflushed.values()]
        for fold, _ in pending:
            fold.repeats = 0
        _unflushed.clear()
    if not pending:
        return
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            # Plain SQL: building hundreds of ORM updates a second would take the CPU from the blob route.
            statement = "UPDATE audit_auditevent SET count = count + %s WHERE id = %s"
            cursor.executemany(statement, [(repeats, fold.event_id) for fold, repeats in pending])
    except DatabaseError as error:
        logger.error("The audit log's counts cannot be written: %s", error)
        connection.close()
        with _lock:
            for fold, repeats in pending:
                fold.repeats += repeats
                _unflushed[fold.event_id] = fold
        _end_all_folds()


def _flush_for_ever() -> None:
    while True:
        time.sleep(FLUSH_SECONDS)
        flush()
        traffic.flush()


def remove_expired() -> None:
    """Apply the retention setting, in steps short enough not to hold up requests."""
    if not settings.AUDIT_RETENTION_DAYS:
        return
    expired = AuditEvent.objects.filter(time__lt=timezone.now() - timedelta(days=settings.AUDIT_RETENTION_DAYS))
    while AuditEvent.objects.filter(id__in=expired.values("id")[:5000]).delete()[0]:
        time.sleep(0.05)
