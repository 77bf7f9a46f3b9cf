"""Writes audit records. A record is on disk before the call returns; if it cannot be, the call fails."""

import io
import logging
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain, takewhile
from typing import Any, NamedTuple
from uuid import UUID

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection, transaction
from django.db.backends.utils import CursorWrapper
from django.db.models import Subquery, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from lancegate.core.caller import Caller
from lancegate.core.errors import NotFound, Unavailable
from lancegate.core.processes import repeating
from lancegate.records.audit import usage
from lancegate.records.audit.digests import SALT_BYTES, microseconds
from lancegate.records.audit.models import AuditEvent, Frontier, Outcome, Result, Seal

logger = logging.getLogger(__name__)

FOLD_SECONDS = 60
FLUSH_SECONDS = 1
MAX_OPEN_FOLDS = 100_000
MAX_DETAIL_LENGTH = 1000
SIGN_IN = "auth:SignIn"  # the action that is recorded for a sign-in, by password or by single sign-on

_COLUMNS = (
    'time, "user", viewed_by, action, outcome, "table", table_id, version, branch, way_in, address, detail, count, '
    'result, "key", "column", key_column, key_value, salt'
)
_INSERT = f"INSERT INTO audit_auditevent ({_COLUMNS}) VALUES {{}}"
# A record's time is never earlier than the frontier, however long its write waited or whatever its clock says.
_TIME = "COALESCE((SELECT until FROM audit_frontier WHERE until > %s), %s)"
_ROW = f"({_TIME}{', %s' * _COLUMNS.count(',')})"
_IS_OPEN = "id > (SELECT COALESCE(MAX(last_id), 0) FROM audit_frontier)"
_ROWS_A_STATEMENT = 256
_OUTCOMES = {True: Outcome.ALLOWED.value, False: Outcome.DENIED.value}


class BlobKey(NamedTuple):
    column: str
    key_column: str
    key_value: str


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
    result: Result | None = None
    blob: BlobKey | None = None

    def naming(self, blob: BlobKey, result: Result | None) -> "Entry":
        return Entry(*self[:-2], result, blob)


@dataclass(slots=True)
class Fold:
    """A record on disk that stands for repeats of the same entry for a minute."""

    event_id: int
    ends: float
    repeats: int = 0
    is_shared: bool = False  # whether the record counts more than one read


@dataclass
class Attempt:
    """The records of one request, statement or job whose result is not known yet."""

    changes: dict[int, Entry] = field(default_factory=dict)  # by the id of the record
    reads: list[tuple[Entry, Fold]] = field(default_factory=list)
    failure: Result | None = None


_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
_asked: ContextVar[tuple[str, Sequence[BlobKey]]] = ContextVar("asked", default=("", ()))
_lock = threading.Lock()
_flushing = threading.Lock()  # a reader's flush waits for counts that another flush is still writing
_folds: dict[Entry, Fold] = {}  # oldest first
_unflushed: dict[int, Fold] = {}
_flusher: threading.Thread | None = None


@contextmanager
def attempting() -> Iterator[None]:
    """Give each action that is allowed in the block its result: done, unless the block raises or ``fail`` is called."""
    token = _attempt.set(attempt := Attempt())
    try:
        yield
    except BaseException as error:
        fail(error)
        raise
    finally:
        _attempt.reset(token)
        _amend(list(attempt.changes), result=attempt.failure or Result.DONE)
        if attempt.failure is not None:
            _take_back(attempt.reads, attempt.failure)


def result_of(error: BaseException) -> Result:
    return Result.NOT_FOUND if isinstance(error, NotFound) else Result.FAILED


def fail(cause: BaseException | Result) -> None:
    """Mark the attempt as failed, for an entrance that returns an error instead of raising. The first cause wins."""
    if (attempt := _attempt.get()) is not None and attempt.failure is None:
        attempt.failure = cause if isinstance(cause, Result) else result_of(cause)


def note_commit(table: str, version: int | None, rows: int | None) -> None:
    """Record the table's write as done, whatever fails later. With no version, its rows are durable but in none yet."""
    if (attempt := _attempt.get()) is not None:
        ids = [event_id for event_id, entry in attempt.changes.items() if entry.table == table]
        _amend(ids, result=Result.DONE, rows=rows, **({"version": version} if version else {}))
        attempt.changes = {event_id: entry for event_id, entry in attempt.changes.items() if entry.table != table}


def note_change(event_id: int, before: object, after: object) -> None:
    """Record a change to a user, group or policy. Call it in the same transaction, so both commit or neither."""
    values = {"result": Result.DONE, "before": before, "after": after}
    if not AuditEvent.objects.filter(id=event_id).extra(where=[_IS_OPEN]).update(**values):
        _follow_up([event_id], **values)
    if (attempt := _attempt.get()) is not None:
        transaction.on_commit(lambda: attempt.changes.pop(event_id, None))


def _amend(ids: list[int], **values: Any) -> None:
    """Update the records with their result. A database error is only logged, since the action is already over."""
    try:
        assignments = ", ".join(f'"{name}" = %s' for name in values)
        for start in range(0, len(ids), _ROWS_A_STATEMENT):
            some = ids[start : start + _ROWS_A_STATEMENT]
            _follow_up(_update_if_open(some, assignments, list(values.values())), **values)
    except (DatabaseError, InterfaceError) as error:
        logger.error("The result of an action cannot be written to the audit log: %s", error)


def _update_if_open(ids: list[int], assignments: str, values: list[Any]) -> set[int]:
    """Update the unsealed records, and return the ids of the rest. The ORM would take CPU from the blob route."""
    with connection.cursor() as cursor:
        chosen = f"id IN ({', '.join(['%s'] * len(ids))}) AND {_IS_OPEN}"
        cursor.execute(f"UPDATE audit_auditevent SET {assignments} WHERE {chosen} RETURNING id", [*values, *ids])
        return set(ids).difference(event_id for (event_id,) in cursor.fetchall())


def _follow_up(ids: Collection[int], **values: Any) -> None:
    """Append an amended copy of each record, since a sealed one never changes. Its count adds to the original's."""
    for record in AuditEvent.objects.filter(id__in=ids).values() if ids else ():
        now, event_id = timezone.now(), record["id"]
        time = Coalesce(Subquery(Frontier.objects.filter(until__gt=now).values("until")), Value(now))
        AuditEvent.objects.create(**{**record, "id": None, "time": time, "amends": event_id, "count": 0, **values})


def take_back(entry: Entry) -> None:
    """Correct the record of a blob that was logged as served and then could not be sent."""
    with _lock:
        fold = _folds.get(entry)
    if fold is not None:
        _take_back([(entry, fold)], Result.FAILED)


def _take_back(reads: list[tuple[Entry, Fold]], failure: Result) -> None:
    """Correct the records of reads that were logged as served in advance, and then failed."""
    alone, shared = [], []
    with _lock:
        for entry, fold in reads:
            if fold.is_shared:
                fold.repeats -= 1
                _unflushed[fold.event_id] = fold
                shared.append(entry._replace(result=failure))
            else:
                fold.ends = 0
                alone.append(fold.event_id)
    _amend(alone, result=failure)
    with suppress(Unavailable):
        record_reads(shared)


def record(*entries: Entry) -> list[int]:
    """Write a record for each, and give their ids. Call this outside any transaction that a refusal would roll back."""
    ids = _write([(entry, 1) for entry in entries])
    if (attempt := _attempt.get()) is not None:
        attempt.changes |= {
            event_id: entry for event_id, entry in zip(ids, entries, strict=True) if entry.allowed and not entry.result
        }
    return ids


def record_reads(entries: Iterable[Entry]) -> None:
    """Record reads or refusals in one commit, folding repeats into the record that is already on disk."""
    new = Counter(entry for entry in entries if not fold_into_record(entry))
    if new:
        ids = _write(new.items())
        ends = time.monotonic() + FOLD_SECONDS
        opened = {entry: Fold(each, ends, is_shared=new[entry] > 1) for entry, each in zip(new, ids, strict=True)}
        for entry, fold in opened.items():
            _await_result(entry, fold)
        transaction.on_commit(lambda: _remember(opened))


@contextmanager
def asking_for(table: str, blobs: Sequence[BlobKey]) -> Iterator[None]:
    """A refusal or an error in the block is recorded for each of these blobs."""
    token = _asked.set((table, blobs))
    try:
        yield
    finally:
        _asked.reset(token)


def record_refusal(entry: Entry) -> None:
    """Record a denial, bad credentials or a table that cannot be opened, once for each blob that was asked for."""
    table, blobs = _asked.get()
    entry = entry._replace(table=entry.table or table)
    record_reads([entry.naming(blob, entry.result) for blob in blobs] or [entry])


def fold_into_record(entry: Entry) -> bool:
    """Count a repeat without waiting. False if no record on disk stands for it, and so one must be written."""
    with _lock:
        fold = _folds.get(entry)
        if fold is None or time.monotonic() >= fold.ends:
            return False
        fold.repeats += 1
        fold.is_shared = True
        _unflushed[fold.event_id] = fold
    _await_result(entry, fold)
    return True


def _await_result(entry: Entry, fold: Fold) -> None:
    """Track a read, to correct its record if the attempt fails. Blobs are skipped: their result is already known."""
    if entry.blob is None and entry.result is Result.SERVED and (attempt := _attempt.get()) is not None:
        attempt.reads.append((entry, fold))


def _storable(text: str) -> str:
    return text[:MAX_DETAIL_LENGTH].replace("\0", "\ufffd")


def _detail(entry: Entry) -> str:
    if entry.blob is None:
        return entry.detail
    reason = entry.detail.removeprefix("blob ")
    return "blob {} where {} = {}".format(*entry.blob) + (reason and f": {reason}")


def _write(counted: Collection[tuple[Entry, int]]) -> list[int]:
    """Insert the records and return their ids in order. It is plain SQL: the ORM costs more than serving a blob."""
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    salts = io.BytesIO(os.urandom(SALT_BYTES * len(counted)))
    rows = [
        (
            now,
            now,
            entry.caller.user,
            entry.caller.viewed_by,
            str(entry.action),
            _OUTCOMES[entry.allowed],
            entry.table,
            entry.table_id and entry.table_id.hex,
            entry.version,
            entry.branch or "",
            entry.caller.way_in,
            entry.caller.address,
            _storable(_detail(entry)),
            count,
            entry.result and str(entry.result),
            entry.caller.key_id and entry.caller.key_id.replace("-", ""),
            *((*map(_storable, entry.blob), salts.read(SALT_BYTES)) if entry.blob else (None,) * 4),
        )
        for entry, count in counted
    ]
    ids: list[int] = []
    try:
        with transaction.atomic() if len(rows) > _ROWS_A_STATEMENT else nullcontext(), connection.cursor() as cursor:
            for start in range(0, len(rows), _ROWS_A_STATEMENT):
                ids += _insert(cursor, rows[start : start + _ROWS_A_STATEMENT])
        return ids
    except DatabaseError as error:
        logger.error("The audit log cannot be written: %s", error)
        _end_all_folds()
        raise Unavailable("The audit log cannot be written, so nothing is served.") from error


def _insert(cursor: CursorWrapper, rows: Sequence[tuple[Any, ...]]) -> Iterable[int]:
    statement, values = _INSERT.format(", ".join([_ROW] * len(rows))), list(chain.from_iterable(rows))
    if cursor.db.vendor == "sqlite":  # SQLite's ids are consecutive, and fetching each one would release the GIL
        cursor.execute(statement, values)
        return range(cursor.lastrowid - len(rows) + 1, cursor.lastrowid + 1)
    cursor.execute(f"{statement} RETURNING id", values)
    return sorted(event_id for (event_id,) in cursor.fetchall())


def _remember(opened: dict[Entry, Fold]) -> None:
    global _flusher
    with _lock:
        for entry, fold in opened.items():
            _folds.pop(entry, None)
            if (
                len(_folds) < MAX_OPEN_FOLDS
                and len(entry.detail) + sum(map(len, entry.blob or ())) <= MAX_DETAIL_LENGTH
            ):
                _folds[entry] = fold
        if _flusher is None:
            _flusher = repeating.start("audit-counts", flush, FLUSH_SECONDS)


def _end_all_folds() -> None:
    """Stop folding reads into existing records: after a failure, each read must prove that the log is writable."""
    with _lock:
        _folds.clear()


def flush() -> None:
    """Add the repeats that were counted in this process to their records."""
    with _flushing:
        _flush()


def _flush() -> None:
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
        with transaction.atomic():
            _add_repeats(pending)
    except (DatabaseError, InterfaceError) as error:
        logger.error("The audit log's counts cannot be written: %s", error)
        connection.close()
        with _lock:
            for fold, repeats in pending:
                fold.repeats += repeats
                _unflushed[fold.event_id] = fold
        _end_all_folds()


def _add_repeats(pending: list[tuple[Fold, int]]) -> None:
    by_repeats = defaultdict(list)
    for fold, repeats in pending:
        by_repeats[repeats].append(fold)
    for repeats, folds in by_repeats.items():
        for start in range(0, len(folds), _ROWS_A_STATEMENT):
            some = {fold.event_id: fold for fold in folds[start : start + _ROWS_A_STATEMENT]}
            sealed = _update_if_open(list(some), "count = count + %s", [repeats])
            for event_id in sealed:
                some[event_id].ends = 0  # the next read makes a record of its own
            _follow_up(sealed if repeats else (), count=repeats)


def remove_expired() -> None:
    """Apply the retention setting, in steps short enough not to hold up requests."""
    usage.remove_expired()
    if not settings.AUDIT_RETENTION_DAYS:
        return
    cutoff = timezone.now() - timedelta(days=settings.AUDIT_RETENTION_DAYS)
    Frontier.objects.get_or_create(id=1)
    Frontier.objects.exclude(expired_until__gt=cutoff).update(expired_until=cutoff)
    expired = AuditEvent.objects.filter(time__lt=cutoff).order_by("time")  # verifying expects the oldest to go first
    while AuditEvent.objects.filter(id__in=expired.values("id")[:5000]).delete()[0]:
        time.sleep(0.05)
    Seal.objects.filter(newest__lt=microseconds(cutoff), entries__isnull=False).update(entries=None)
