"""Makes writes idempotent, for clients that retry after a lost reply and for jobs that restart after a crash.

Before a commit, an idempotency record notes the table's version, and the commit names the record. A retry, or a vacuum
that would remove the evidence, looks the commit up. Once there is a reply, the record holds that instead.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from django.db.models import Q
from django.utils import timezone

from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, is_refusal
from lancegate.core.names import At
from lancegate.core.redaction import ERASED
from lancegate.door.access import commits
from lancegate.door.access.tables import OpenTable
from lancegate.engine.writes import transactions
from lancegate.engine.writes.transactions import Counts, Undecided, Written
from lancegate.records.catalog.models import IdempotencyRecord, Table

logger = logging.getLogger(__name__)

_UNDECIDED_FOR = timedelta(days=7)  # the write may itself take hours, and the server may then be down for days


def earlier_write(caller: Caller) -> Written | None:
    """What an earlier try of the caller's request committed at this step. The first try must have ended."""
    if (
        caller.request is None
        or (record := IdempotencyRecord.objects.filter(digest=caller.request.step).first()) is None
    ):
        return None
    try:
        if record.version_before is not None:
            table = Table.objects.filter(id=str(record.table_id)).first()
            at, before = At(branch=record.branch), record.version_before
            _decide(record, commits.outcome_of(record.digest, table, at, before, caller.user) if table else None)
    except Undecided:
        raise Conflict(
            "This request was interrupted as it committed, and the versions that would tell whether it took effect are "
            "gone. Look at the table before you send it under another x-request-id."
        ) from None
    if record.written is None:
        return None
    caller.request.advance()
    return Written(**record.written)


def is_recorded(caller: Caller) -> bool:
    return caller.request is not None and IdempotencyRecord.objects.filter(digest=caller.request.step).exists()


def forget(caller: Caller) -> None:
    """Delete the record of an earlier try that is known to have written nothing."""
    if caller.request is not None:
        IdempotencyRecord.objects.filter(digest=caller.request.step).delete()


def _decide(record: IdempotencyRecord, written: Written | None) -> None:
    """Resolve a pending record: store the outcome if its commit was found, and otherwise delete it."""
    pending = IdempotencyRecord.objects.filter(digest=record.digest, version_before__isnull=False)
    if written:
        record.written = asdict(written)
        pending.update(written=record.written, version_before=None)
    else:
        pending.delete()


def recover(table: OpenTable) -> None:
    """Under the write lock: look up the commits that were interrupted, while their versions are still there."""
    for record in IdempotencyRecord.objects.filter(
        version_before__lt=table.version, table_id=table.id, branch=table.branch
    ):
        with suppress(Undecided):
            _decide(
                record, transactions.find_request(commits.snapshot(table), record.version_before or 0, record.digest)
            )


@contextmanager
def recording(
    table_id: UUID, branch: str | None, version: int, writers: Sequence[tuple[Caller, Counts | None]]
) -> Iterator[None]:
    """Record these callers' requests around the commit that follows ``version``. Counts split a shared commit."""
    requests = [(caller.request, counts) for caller, counts in writers if caller.request is not None]
    named: Mapping[str, Counts | None] = {request.step: counts for request, counts in requests}
    IdempotencyRecord.objects.bulk_create(
        IdempotencyRecord(digest=name, table_id=table_id, branch=branch, version_before=version) for name in named
    )
    try:
        with transactions.naming(named):
            yield
    except Exception as error:
        if is_refusal(error):
            with suppress(DatabaseError):
                IdempotencyRecord.objects.filter(digest__in=named).delete()
        raise
    for request, _ in requests:
        request.advance()


def earlier_job(caller: Caller) -> UUID | None:
    """The job that an earlier try of the caller's request queued at this step."""
    job_id = caller.request and earlier_reply(caller.request.step_named("job"))
    return UUID(job_id) if job_id else None


def record_job(caller: Caller, job_id: UUID) -> None:
    """Record that the request queued this job. Call it in the transaction that saves the job."""
    if caller.request is not None:
        IdempotencyRecord(caller.request.step_named("job"), str(job_id), created_at=timezone.now()).save()


def earlier_reply(digest: str) -> str | None:
    reply: str | None = IdempotencyRecord.objects.filter(digest=digest).values_list("reply", flat=True).first()
    if reply == ERASED:
        raise Conflict("This request has been carried out, but an erasure has since removed its reply.")
    return reply


def erase_replies(table_ids: Iterable[UUID]) -> None:
    """Erase the stored replies that quote these tables. Their records stay, or a retry would write again."""
    for table_id in table_ids:
        IdempotencyRecord.objects.filter(quotes__contains=table_id.hex).update(reply=ERASED, quotes="")


def keep_reply(digest: str, reply: str, quoted_tables: Iterable[UUID]) -> None:
    """Store a reply for retries, without a disk sync. Losing it in a power cut equals a crash just before this."""
    try:
        with _unsynced():
            IdempotencyRecord(digest, reply, " ".join(each.hex for each in quoted_tables), timezone.now()).save()
    except (DatabaseError, InterfaceError) as error:
        logger.warning("A write stands, but its reply cannot be kept for a repeat: %s", error)


@contextmanager
def _unsynced() -> Iterator[None]:
    is_sqlite = connection.vendor == "sqlite"
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA synchronous=NORMAL" if is_sqlite else "SET synchronous_commit TO off")
        try:
            yield
        finally:
            cursor.execute("PRAGMA synchronous=FULL" if is_sqlite else "RESET synchronous_commit")


def remove_expired() -> None:
    expired = IdempotencyRecord.objects.filter(
        created_at__lt=timezone.now() - timedelta(seconds=settings.REPLAY_SECONDS)
    )
    expired.filter(Q(reply__isnull=False) | Q(created_at__lt=timezone.now() - _UNDECIDED_FOR)).delete()
