"""Every change of a job's state. Each is one conditional update, so processes that race agree on who won."""

import logging
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from lancegate.core import errors
from lancegate.core.errors import LancegateError
from lancegate.records.jobs import broker, events, owners, presence
from lancegate.records.jobs.models import ACTIVE, Event, Job, LogLine, Partition, Phase, State

logger = logging.getLogger(__name__)

WORKER = "worker"
RESEND_AFTER = timedelta(seconds=10)
MAX_TEXT_LENGTH = 4000


def held(job: Job) -> QuerySet[Job]:
    """The job's row, for as long as this attempt still holds it."""
    return Job.objects.filter(pk=job.pk, state=State.RUNNING, attempt=job.attempt)


def set_phase(job: Job, phase: Phase) -> None:
    job.phase = phase
    held(job).update(phase=phase)


def _startable() -> QuerySet[Job]:
    """Queued jobs that are due and wait for no other. On one table, maintenance goes in the order it was asked."""
    due = Q(state=State.QUEUED, due_at__lte=timezone.now())
    ahead = Job.objects.filter(
        Q(state=State.RUNNING) | (due & Q(number__lt=OuterRef("number"))),
        is_maintenance=True,
        table_id=OuterRef("table_id"),
    )
    return Job.objects.filter(due).filter(Q(is_maintenance=False) | ~Exists(ahead))


def dispatch(**among: Any) -> None:
    """Send the startable jobs that were never sent, and resend the oldest few in case their messages were lost."""
    now = timezone.now()
    waiting = _startable().filter(**among).order_by("number")
    oldest = waiting.values_list("id", "sent_at")[: settings.JOB_CONCURRENCY]
    ids = [job_id for job_id, sent_at in oldest if sent_at and sent_at < now - RESEND_AFTER]
    if ids and presence.absent([WORKER]):  # with no worker, resent messages would only pile up
        ids = []
    ids += waiting.filter(sent_at=None).values_list("id", flat=True)[:500]
    if ids:
        Job.objects.filter(id__in=ids).update(sent_at=now)
        broker.send(ids)


def claim(job_id: UUID) -> Job | None:
    """Take the job, unless it has been taken, has ended or must wait for other maintenance of its table."""
    now = timezone.now()
    try:
        with transaction.atomic():
            taken = (
                _startable()
                .filter(id=job_id)
                .update(
                    state=State.RUNNING,
                    attempt=F("attempt") + 1,
                    started_at=Coalesce("started_at", Value(now)),
                    heartbeat_at=now,
                    stage="starting",
                )
            )
            if taken:
                return Job.objects.get(id=job_id)
    except IntegrityError:  # other maintenance took the table at the same moment
        pass
    Job.objects.filter(id=job_id, state=State.QUEUED).update(sent_at=None)
    return None


def finish(
    job: Job, state: State, *, result: Any = None, error: LancegateError | None = None, only_if: Q | None = None
) -> bool:
    """End the job and its partitions and queue its event, in one transaction. False if its state or attempt changed."""
    values: dict[str, Any] = {"result": result, "finished_at": timezone.now(), **stored_error(error)}
    if state == State.SUCCEEDED:
        values |= {"stage": "done", "fraction": 1}
    row = Job.objects.filter(only_if or Q(), pk=job.pk, state=job.state, attempt=job.attempt)
    with transaction.atomic():
        if not row.update(state=state, **values):
            return False
        stop_partitions(job)
        event = Event.JOB_FAILED if state == State.FAILED else Event.JOB_FINISHED
        about = {"job": str(job.id), "kind": job.kind, "state": state.value, "user": job.user, "error": values["error"]}
        events.emit(event, owners.shown_ref(job), **about)
    if job.is_maintenance:
        dispatch(table_id=job.table_id)
    return True


def stop_partitions(job: Job) -> None:
    """Cancel the job's unfinished partitions. Their workers kill the processes, and a late result is refused."""
    unfinished = Partition.objects.filter(split__job=job, state__in=ACTIVE)
    unfinished.update(state=State.CANCELED, finished_at=timezone.now())


def request_cancel(job: Job) -> bool:
    """Cancel the job. False if it is too late. A queued job ends at once, and a worker stops a running one."""
    if not Job.objects.filter(pk=job.pk, state__in=ACTIVE).exclude(phase=Phase.COMMITTED).update(cancel_requested=True):
        return False
    job.refresh_from_db()
    if job.state == State.QUEUED:
        finish(job, State.CANCELED, only_if=Q(phase=Phase.WORKING))
    return True


def give_back(job: Job, reason: str, *, crashed: bool, only_if: Q | None = None) -> None:
    """Requeue a job whose attempt ended with no outcome, unless it was canceled or has crashed too often.

    If the attempt may have committed, the next one looks at the table first.
    """
    only_if = only_if or Q()
    if finish(job, State.CANCELED, only_if=only_if & Q(cancel_requested=True, phase=Phase.WORKING)):
        return
    crashes = job.crashes + crashed
    if crashes >= settings.JOB_MAX_ATTEMPTS:
        finish(job, State.FAILED, error=given_up(reason, crashes), only_if=only_if)
    elif held(job).filter(only_if).update(state=State.QUEUED, stage="queued", sent_at=None, crashes=crashes):
        write_log(job, f"{reason} The job is queued again.")
        dispatch(pk=job.pk)


def given_up(reason: str, crashes: int) -> LancegateError:
    return LancegateError(f"{reason} It was given up after {crashes} attempts.")


def silent() -> Q:
    """A filter for the jobs or partitions whose worker has stopped sending heartbeats."""
    return Q(heartbeat_at__lt=timezone.now() - timedelta(seconds=settings.JOB_LEASE_SECONDS))


def recover_lost() -> None:
    """Take back the jobs of workers that have stopped sending heartbeats."""
    for job in list(Job.objects.filter(silent(), state=State.RUNNING)):
        logger.warning("The worker of job %s has stopped answering", job.id)
        give_back(job, "The worker stopped answering.", crashed=True, only_if=silent())


def write_log(job: Job, text: str) -> None:
    LogLine.objects.create(job=job, text=storable(text))


def stored_error(error: LancegateError | None) -> dict[str, str | None]:
    if error is None:
        return {"error": None, "error_kind": None}
    return {"error": storable(error.message), "error_kind": type(error.plain()).__name__}


def error_of(row: Job | Partition) -> LancegateError | None:
    """Rebuild the error that a job or partition failed with, so that another process can raise it."""
    return None if row.error is None else getattr(errors, row.error_kind or "", LancegateError)(row.error)


def storable(text: str) -> str:
    return text[:MAX_TEXT_LENGTH].encode(errors="replace").decode().replace("\0", "\ufffd")
