"""Every change of a partition's state. As for a job, each is one conditional update that names the attempt.

So of two workers that did the same partition, only the one that still holds it can record a result.
"""

import logging
import os
import socket
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Count, F, Q, QuerySet
from django.utils import timezone

from lancegate.core.errors import LancegateError
from lancegate.records.jobs import broker, states
from lancegate.records.jobs.models import ACTIVE, Job, Partition, Split, State

logger = logging.getLogger(__name__)

CALL_AGAIN_AFTER = timedelta(seconds=30)  # if nobody has answered: the messages are lost, or every slot is busy
_UNCLAIMED: dict[str, Any] = {"worker": None, "started_at": None, "heartbeat_at": None, "fraction": 0}


def of(job: Job) -> QuerySet[Partition]:
    return Partition.objects.filter(split__job=job)


def open_split(job: Job) -> QuerySet[Split]:
    return Split.objects.filter(job=job, is_open=True)


def held(partition: Partition) -> QuerySet[Partition]:
    """The partition's row, for as long as this attempt still holds it."""
    return Partition.objects.filter(pk=partition.pk, state=State.RUNNING, attempt=partition.attempt)


def _is_held(job: Job) -> bool:
    """Whether this attempt still holds the job. It writes the row, which locks it until the transaction ends."""
    return bool(states.held(job).update(heartbeat_at=timezone.now()))


def create(split: Split, partitions: Sequence[Partition]) -> bool:
    """Save a split and its partitions. False if this attempt has lost the job. Any earlier split must be closed."""
    with transaction.atomic():
        if not _is_held(split.job):
            return False
        Split.objects.filter(job=split.job).delete()
        split.save()
        Partition.objects.bulk_create(partitions)
    call_for_help(pk=split.pk)
    return True


def close(job: Job) -> list[Any]:
    """Stop the open split's partitions, and take over the outputs of those that are done. Only one caller gets them.

    That is the attempt that holds the job, or anyone once the job has ended.
    """
    with transaction.atomic():
        if (job.is_active and not _is_held(job)) or not open_split(job).update(is_open=False, plan=None):
            return []
        states.stop_partitions(job)
        outputs = list(of(job).filter(state=State.SUCCEEDED).order_by("number").values_list("output", flat=True))
        of(job).update(input=None, output=None)
    return outputs


def call_for_help(**among: Any) -> None:
    """Send a message for each waiting partition. Help is optional: the job runs any that no other worker takes."""
    now = timezone.now()
    due = Split.objects.filter(Q(sent_at=None) | Q(sent_at__lt=now - CALL_AGAIN_AFTER), is_open=True, **among)
    waiting = (
        due.filter(partitions__state=State.QUEUED).values_list("pk", "job__id").annotate(count=Count("partitions"))
    )
    for pk, job_id, count in list(waiting):
        if due.filter(pk=pk).update(sent_at=now):
            broker.send([job_id] * count, broker.HELP_TASK)


def answer_call(job_id: UUID) -> None:
    Split.objects.filter(job__id=job_id, sent_at__isnull=False).update(sent_at=None)


def claim_to_help(job_id: UUID) -> Partition | None:
    return _claim(Partition.objects.filter(split__job__id=job_id), os.getpid(), timezone.now())


def claim_own(job: Job) -> Partition | None:
    """Claim a partition for the job's own process. It is recorded under the parent process, which is the worker."""
    with transaction.atomic():
        return _claim(of(job), os.getppid(), None) if _is_held(job) else None


def _claim(among: QuerySet[Partition], worker_pid: int, heartbeat_at: datetime | None) -> Partition | None:
    while partition := among.filter(state=State.QUEUED).defer("input").order_by("number").first():
        if Partition.objects.filter(pk=partition.pk, state=State.QUEUED, attempt=partition.attempt).update(
            state=State.RUNNING,
            attempt=F("attempt") + 1,
            worker=f"{socket.gethostname()}:{worker_pid}",
            started_at=timezone.now(),
            heartbeat_at=heartbeat_at,
        ):
            partition.attempt += 1
            return partition
    return None


def succeed(partition: Partition, output: Any) -> bool:
    """Record the output. False if this attempt has lost the partition, in which case its files belong to nobody."""
    return bool(held(partition).update(state=State.SUCCEEDED, output=output, fraction=1, finished_at=timezone.now()))


def fail(partition: Partition, error: LancegateError, only_if: Q | None = None) -> None:
    """Fail the partition, and cancel the unfinished ones of its split, which are now useless."""
    row, now = held(partition).filter(only_if or Q()), timezone.now()
    if row.update(state=State.FAILED, finished_at=now, **states.stored_error(error)):
        Partition.objects.filter(split=partition.split_id, state__in=ACTIVE).update(
            state=State.CANCELED, finished_at=now
        )


def let_go(partition: Partition) -> None:
    """Record that this attempt's process has stopped writing."""
    Partition.objects.filter(pk=partition.pk, attempt=partition.attempt).update(heartbeat_at=None)


def still_writing() -> QuerySet[Partition]:
    """The partitions with a live heartbeat, which includes any that were canceled a moment ago."""
    return Partition.objects.filter(heartbeat_at__isnull=False).exclude(states.silent())


def give_back(partition: Partition, reason: str, *, crashed: bool, only_if: Q | None = None) -> None:
    """Requeue the partition, or fail it after too many crashes.

    ``reason`` goes to the job's log, so it must not say which partition this was or how many there are.
    """
    crashes = partition.crashes + crashed
    if crashes >= settings.JOB_MAX_ATTEMPTS:
        fail(partition, states.given_up(reason, crashes), only_if)
    elif held(partition).filter(only_if or Q()).update(state=State.QUEUED, crashes=crashes, **_UNCLAIMED):
        if job := Job.objects.filter(split=partition.split_id).first():
            states.write_log(job, f"{reason} The partition is queued again.")
        Split.objects.filter(pk=partition.split_id).update(sent_at=None)


def give_back_own(job: Job) -> None:
    """Requeue the partition that an earlier attempt at the job was running itself. The crash counts against the job."""
    with transaction.atomic():
        if _is_held(job):
            of(job).filter(state=State.RUNNING, heartbeat_at=None).update(state=State.QUEUED, **_UNCLAIMED)


def recover_lost() -> None:
    for partition in list(Partition.objects.filter(states.silent(), state=State.RUNNING).defer("input")):
        logger.warning("The worker %s has stopped answering for a partition", partition.worker)
        give_back(partition, "The worker of a partition stopped answering.", crashed=True, only_if=states.silent())
