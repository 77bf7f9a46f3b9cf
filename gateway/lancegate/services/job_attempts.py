"""One attempt at a job, in the process that does the work, and the tidying that follows."""

import json
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from lancegate.core.errors import Conflict, LancegateError, TableExists, TableNotFound
from lancegate.door import job_targets
from lancegate.jobs import owners, states, watching
from lancegate.jobs.models import Job, Phase, State
from lancegate.services.job_kinds.base import all_kinds, find_kind
from lancegate.services.job_runs import JobRequest, JobRun, commit_lock, may_have_committed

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
            _settle_last_attempt(job)
            if job.cancel_requested and job.phase == Phase.WORKING:
                states.finish(job, State.CANCELED)
                return
            run = JobRun(_authorize(job), job, until_the_end)
            with watching.watched_by(run):
                result = _as_json(find_kind(job.kind).run(run))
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


def _settle_last_attempt(job: Job) -> None:
    if job.phase == Phase.WORKING:
        return
    with commit_lock(job):
        job.phase = Phase.COMMITTED if may_have_committed(job) else Phase.WORKING
    states.held(job).update(phase=job.phase)
    if job.phase == Phase.COMMITTED and not job.is_repeatable:
        raise Conflict(
            "The job was interrupted as it committed, and the table has changed since. It was not run again, "
            "so as not to commit twice. Look at the table's versions before you retry it."
        )


def _authorize(job: Job) -> JobRequest:
    ref = owners.target_ref(job)
    request = find_kind(job.kind).authorize(owners.acting_as_owner(job, WAY_IN), ref, job.options)
    found = request.table_id
    if job.table_id is None and found is not None and job.phase == Phase.WORKING:
        raise TableExists(f"Another table has taken the name {ref} since the job was queued.")
    if job.table_id is not None and found != job.table_id:
        raise TableNotFound(f"The table {ref} has been dropped.")
    return request


def _as_json(result: Mapping[str, Any] | None) -> Any:
    return json.loads(json.dumps(dict(result or {}), cls=DjangoJSONEncoder), parse_constant=lambda _: None)


def _explain(job: Job, error: BaseException) -> str:
    if isinstance(error, LancegateError):
        return error.message
    logger.error("Job %s failed", job.id, exc_info=error)
    # The text of an unforeseen error may quote a path or a hidden row.
    return f"The job failed with {type(error).__name__}. The server's log has the details."


def clean_up(**among: Any) -> None:
    """Let each kind tidy up after its jobs that have ended."""
    for job in list(Job.objects.filter(state__in=ENDED, is_cleaned_up=False, **among)[:100]):
        kind = all_kinds().get(job.kind)
        try:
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
