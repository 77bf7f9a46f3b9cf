"""Chains the log's records by hash, in batches, away from the requests that write them."""

import hashlib
import os
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import OperationalError, connection, transaction
from django.db.models import Max, QuerySet
from django.utils import timezone

from lancegate.core import signing
from lancegate.core.errors import Throttled
from lancegate.core.processes import locks
from lancegate.records.audit import digests, log
from lancegate.records.audit.models import AuditEvent, Frontier, Seal

PURPOSE = "audit checkpoint"
LOCK = "audit seals"
RECORDS_A_SEAL = 2000
FINAL_AFTER = timedelta(seconds=log.FOLD_SECONDS + 15)  # by then a record has counted its repeats


def seal_final_records() -> None:
    _seal_until(timezone.now() - FINAL_AFTER, everything=False)


def seal_now() -> dict[str, Any]:
    """A checkpoint that covers every record so far."""
    log.flush()
    until = timezone.now()
    _seal_until(until, everything=True)
    return checkpoint(Seal.objects.defer("entries").latest("number"), until)


def checkpoint(seal: Seal, complete_until: datetime | None = None) -> dict[str, Any]:
    """A signed checkpoint of the seal.

    It says what retention may remove, so that a later, longer retention does not make that look like tampering.
    """
    expired_until = Frontier.objects.values_list("expired_until", flat=True).first()
    facts = {
        "seal": seal.number,
        "hash": seal.hash,
        "records": seal.records,
        "last_record": seal.last_id,
        "complete_until": complete_until and complete_until.isoformat(),
        "expired_until": expired_until and expired_until.isoformat(),
        "retention_days": settings.AUDIT_RETENTION_DAYS,
    }
    return signing.signed(PURPOSE, facts)


def records_between(after_id: int, last_id: int) -> QuerySet[AuditEvent, Any]:
    between = AuditEvent.objects.filter(id__gt=after_id, id__lte=last_id).order_by("id")
    records: QuerySet[AuditEvent, Any] = between.values(*digests.FIELDS)
    return records


def _seal_until(until: datetime, *, everything: bool) -> None:
    with locks.hold(LOCK):
        frontier = Frontier.objects.get_or_create(id=1)[0]
        open_records = AuditEvent.objects.filter(id__gt=frontier.last_id)
        due = open_records if everything else open_records.filter(time__lte=until)
        if everything or due.exists():
            _close(frontier, due, until)
        last = Seal.objects.defer("entries").order_by("number").last() or Seal(0, 0, 0, hash=digests.FIRST_HASH)
        while last.last_id < frontier.last_id and (sealed := _seal_after(last, frontier.last_id)):
            last = sealed


def _close(frontier: Frontier, due: QuerySet[AuditEvent], until: datetime) -> None:
    """Advance the frontier while no write is under way.

    SQLite has only one writer, but PostgreSQL can commit ids out of order.
    """
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            if connection.vendor == "postgresql":  # every writer queues behind this lock, so it gets a short timeout
                cursor.execute("SET LOCAL lock_timeout = 1000; LOCK TABLE audit_auditevent IN SHARE MODE")
            frontier.last_id = due.aggregate(last=Max("id", default=frontier.last_id))["last"]
            frontier.until = max(until, frontier.until or until)
            frontier.save(update_fields=["last_id", "until"])
    except OperationalError as error:
        raise Throttled("The audit log is too busy to be sealed just now. Try again.") from error


def _seal_after(last: Seal, last_id: int) -> Seal | None:
    if not (records := list(records_between(last.last_id, last_id)[:RECORDS_A_SEAL])):
        return None
    unsalted = [each for each in records if each["salt"] is None and each["detail"].startswith("blob ")]
    if unsalted:  # written by an earlier release
        _add_salts(unsalted)
    entries = list(map(digests.entry_of, records))
    content = digests.packed(entries)
    newest = max(entry.time for entry in entries)
    seal = Seal(last.number + 1, entries[-1].id, last.records + len(entries), newest, content)
    seal.entries_hash = hashlib.sha256(content).hexdigest()
    seal.hash = digests.link(last.hash, seal)
    seal.save(force_insert=True)
    return seal


def _add_salts(records: list[dict[str, Any]]) -> None:
    for record in records:
        record["salt"] = os.urandom(digests.SALT_BYTES)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.executemany(
            "UPDATE audit_auditevent SET salt = %s WHERE id = %s", [(r["salt"], r["id"]) for r in records]
        )
