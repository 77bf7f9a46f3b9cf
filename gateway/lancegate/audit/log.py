"""Writes audit records. A record is on disk before the call returns; if it cannot be, the call fails."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile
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
    _write(list(entries))


def record_reads(entries: Iterable[Entry]) -> None:
    """Record reads or refusals in one commit, folding repeats into the record that is already on disk."""
    new = Counter(entry for entry in entries if not fold_into_record(entry))
    if new:
        events = _write(list(new), list(new.values()))
        ends = time.monotonic() + FOLD_SECONDS
        opened = {entry: Fold(event.id, ends) for entry, event in zip(new, events, strict=True)}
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


def _write(entries: list[Entry], counts: list[int] | None = None) -> list[AuditEvent]:
    now = timezone.now()
    events = [
        AuditEvent(
            time=now,
            user=entry.caller.user,
            viewed_by=entry.caller.viewed_by,
            action=entry.action,
            outcome=Outcome.ALLOWED if entry.allowed else Outcome.DENIED,
            table=entry.table,
            table_id=entry.table_id,
            version=entry.version,
            branch=entry.branch or "",
            way_in=entry.caller.way_in,
            address=entry.caller.address,
            detail=entry.detail[:MAX_DETAIL_LENGTH].replace("\0", "\ufffd"),
            count=counts[number] if counts else 1,
        )
        for number, entry in enumerate(entries)
    ]
    try:
        return AuditEvent.objects.bulk_create(events)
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
