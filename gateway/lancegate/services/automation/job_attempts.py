"""One attempt at a job or a partition, in the process that does the work, and the tidying that follows."""

import functools
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from lancegate.core.caller import Caller, RequestId
from lancegate.core.errors import Conflict, LancegateError, TableExists, TableNotFound
from lancegate.core.outages import known_cause
from lancegate.door.automation import job_targets, work
from lancegate.door.writes import idempotency
from lancegate.records.audit import log
from lancegate.records.jobs import owners, partitions, states, watching
from lancegate.records.jobs.models import Job, Partition, Phase, State
from lancegate.services.automation import job_splits
from lancegate.services.automation.job_runs import (
    Canceled,
    JobRequest,
    JobRun,
    PartitionRun,
    commit_lock,
    may_have_committed,
)
from lancegate.services.automation.job_splits import DATABASE_AWAY
from lancegate.services.automation.kinds import all_kinds, find_kind

logger = logging.getLogger(__name__)

WAY_IN = "job"
ENDED = (State.SUCCEEDED, State.FAILED, State.CANCELED)


def attempt(number: int, attempt: int) -> None:
    """Run a job that a worker has claimed, and record how it ended."""
    job = Job.objects.filter(pk=number, attempt=attempt, state=State.RUNNING).first()
    if job is None:
        return
    run = None
    with ExitStack() as until_the_end:
        try:
            if _has_written(job):
                return
            _recover_phase(job)
            if job.cancel_requested and job.phase == Phase.WORKING:
                states.finish(job, State.CANCELED)
                return
            with log.attempting():
                run = JobRun(_authorize(job), job, until_the_end, functools.partial(_do_partition, job))
                with watching.watched_by(run):
                    result = _as_json(find_kind(job.kind).run(run))
        except DATABASE_AWAY:
            raise  # treated as a crash, so the job is queued again
        except BaseException as error:  # a panic in Lance is no Exception
            # Lance may have swallowed the cancel, and committed.
            if run is not None and run.was_canceled and not may_have_committed(job):
                states.finish(job, State.CANCELED)
            else:
                states.finish(job, State.FAILED, error=_explain(job, error))
        else:
            if job.table_id is None:
                states.held(job).update(table_id=job_targets.find(run.ref))
            states.finish(job, State.SUCCEEDED, result=result)
    clean_up(pk=job.pk)


def attempt_partition(pk: int, attempt: int) -> None:
    """Do a partition that a worker has claimed, for a job that runs elsewhere."""
    if job := Job.objects.filter(split__partitions=pk).first():
        _do_partition(job, pk, attempt, lambda: None)


def _do_partition(job: Job, pk: int, attempt: int, on_progress: Callable[[], None]) -> None:
    partition = Partition.objects.select_related("split").filter(pk=pk, attempt=attempt, state=State.RUNNING).first()
    if partition is None:
        return
    run = None
    try:
        with log.attempting():
            run, do = PartitionRun(_authorize(job), partition, on_progress), find_kind(job.kind).partition
            assert do is not None
            output = do(run)
    except BaseException as error:
        cause = (run and run.interruption) or error
        if isinstance(cause, DATABASE_AWAY):
            raise cause from None
        if not isinstance(cause, Canceled):
            partitions.fail(partition, _explain(job, cause))
        return
    if not partitions.succeed(partition, output):
        work.discard(partition.split.table_id, partition.split.branch, [output])


def _request_id(job: Job) -> RequestId | None:
    return RequestId(f"job {job.id}") if find_kind(job.kind).recover else None


def _has_written(job: Job) -> bool:
    """Whether the last attempt's commit landed. If so the job has succeeded, and if not it can start again."""
    recover, caller = find_kind(job.kind).recover, Caller(job.user, WAY_IN, request=_request_id(job))
    if job.phase == Phase.WORKING or recover is None:
        return False
    with commit_lock(job):
        if not idempotency.is_recorded(caller):
            return False
        written = idempotency.earlier_write(caller)
    if written is None:
        states.set_phase(job, Phase.WORKING)
    elif table_id := job.table_id or job_targets.find(owners.shown_ref(job)):
        states.held(job).update(table_id=table_id, phase=Phase.COMMITTED)
        states.finish(job, State.SUCCEEDED, result=_as_json(recover(job, written)))
        clean_up(pk=job.pk)
        return True
    return False


def _recover_phase(job: Job) -> None:
    if job.phase == Phase.WORKING:
        return
    with commit_lock(job):
        states.set_phase(job, Phase.COMMITTED if may_have_committed(job) else Phase.WORKING)
    if job.phase == Phase.COMMITTED and not job.is_repeatable:
        raise Conflict(
            "The job was interrupted as it committed, and the table has changed since. It was not run again, "
            "so as not to commit twice. Look at the table's versions before you retry it."
        )


def _authorize(job: Job) -> JobRequest:
    ref = owners.target_ref(job)
    caller = replace(owners.acting_as_owner(job, WAY_IN), request=_request_id(job))
    request = find_kind(job.kind).authorize(caller, ref, job.options)
    found = request.table_id
    if job.table_id is None and found is not None and job.phase == Phase.WORKING:
        raise TableExists(f"Another table has taken the name {ref} since the job was queued.")
    if job.table_id is not None and found != job.table_id:
        raise TableNotFound(f"The table {ref} has been dropped.")
    return request


def _as_json(result: Mapping[str, Any] | None) -> Any:
    return json.loads(json.dumps(dict(result or {}), cls=DjangoJSONEncoder), parse_constant=lambda _: None)


def _explain(job: Job, error: BaseException) -> LancegateError:
    if isinstance(error, LancegateError):
        return error
    if cause := known_cause(error):
        return cause
    logger.error("Job %s failed", job.id, exc_info=error)
    # The text of an unforeseen error may quote a path or a hidden row.
    return LancegateError(f"The job failed with {type(error).__name__}. The server's log has the details.")


def clean_up(**among: Any) -> None:
    """Tidy up after the jobs that have ended, and whose partitions have too."""
    ended = Job.objects.filter(state__in=ENDED, is_cleaned_up=False, **among)
    for job in list(ended.exclude(pk__in=partitions.still_writing().values("split__job"))[:100]):
        kind = all_kinds().get(job.kind)
        try:
            job_splits.abandon(job)
            if kind is not None and kind.clean_up is not None:
                kind.clean_up(job)
        except Exception:
            logger.exception("Cannot clean up after job %s", job.id)
        Job.objects.filter(pk=job.pk).update(is_cleaned_up=True)


def remove_expired() -> None:
    if settings.JOB_RETENTION_DAYS:
        expired = Job.objects.filter(finished_at__lt=timezone.now() - timedelta(days=settings.JOB_RETENTION_DAYS))
        while numbers := list(expired.values_list("pk", flat=True)[:500]):
            Job.objects.filter(pk__in=numbers).delete()
