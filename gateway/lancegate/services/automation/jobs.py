"""Submitting, following, canceling and retrying jobs, and who may see how much of one."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NoReturn
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import VIEWING_IS_READ_ONLY, Caller
from lancegate.core.errors import Conflict, InvalidInput, LancegateError, NotFound, TableNotFound, Throttled, TooLarge
from lancegate.core.json_text import check_no_nul
from lancegate.core.names import TableRef
from lancegate.core.paging import Page, page_of_rows
from lancegate.core.processes import locks, visits
from lancegate.door.access import decisions
from lancegate.door.catalogs import listings
from lancegate.door.writes import idempotency, table_states
from lancegate.records.catalog import registry
from lancegate.records.iam.principals import principal_of
from lancegate.records.jobs import owners, states
from lancegate.records.jobs.models import Job, LogLine, Partition, Phase, State
from lancegate.services.automation import job_partitions
from lancegate.services.automation.job_partitions import PartitionCounts
from lancegate.services.automation.kinds import JobKind, all_kinds, find_kind

MAX_OPTIONS_BYTES = 2**20
MAX_POSTPONEMENT = timedelta(seconds=60)


@dataclass(frozen=True)
class JobView:
    """A job as one caller may see it. ``options``, ``result`` and ``error`` are None if hidden from that caller."""

    number: int
    id: UUID
    kind: str
    table: TableRef
    has_table: bool  # False once the table is dropped, and before it is made
    user: str
    origin: str
    retry_of: UUID | None
    state: str
    stage: str
    fraction: float
    attempt: int
    cancel_requested: bool
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    duration: timedelta | None
    options: dict[str, Any] | None
    result: dict[str, Any] | None
    error: str | None
    failure: LancegateError | None  # the error, as an exception to raise
    is_active: bool
    is_own: bool
    shows_details: bool
    may_cancel: bool
    may_retry: bool
    partitions: PartitionCounts | None = None  # None if it is not split, or the caller may not know
    retried_as: UUID | None = None  # the latest job that was queued in its place


def submit(
    caller: Caller, kind: str, ref: TableRef, options: Mapping[str, Any] | None = None, *, coalesce: bool = False
) -> JobView:
    """Check the request and queue it. With ``coalesce``, the caller's identical job is given if one is still queued."""
    job = queued_before(caller) or enqueue(prepare(caller, kind, ref, options or {}), by=caller, coalesce=coalesce)
    return _own_view(caller, job)


def queued_before(caller: Caller) -> Job | None:
    """The job that an earlier try of the same request has queued."""
    job_id = idempotency.earlier_job(caller)
    return None if job_id is None else Job.objects.filter(id=job_id).first()


def prepare(
    caller: Caller,
    kind: str,
    ref: TableRef,
    options: Mapping[str, Any],
    same_as: UUID | None = None,
    *,
    is_vouched: bool = False,
) -> Job:
    """The job, checked and not yet saved. ``same_as`` is the id that the table must have.

    ``is_vouched`` says that the options come from the kind's ``queued_by``.
    """
    found = find_kind(kind)
    if found.queued_by and not is_vouched:
        raise InvalidInput(f"A job of the kind {kind} is queued by {found.queued_by}.", field="kind")
    if caller.viewed_by:
        decisions.refuse(caller, found.action, ref, VIEWING_IS_READ_ONLY)
    _check_storable(options)
    request = found.authorize(caller, ref, dict(options))
    table_id = request.table_id
    if table_id is not None:  # the job holds its table by id from here on
        caller.expects.check(table_states.identity(table_id))
    if same_as is not None and table_id != same_as:
        raise TableNotFound(f"The table {ref} has been dropped.")
    job = Job(kind=kind, table_id=table_id, table_name=str(ref), options=found.check(request), origin=caller.way_in)
    job.is_maintenance, job.is_repeatable = found.maintenance, found.repeatable
    owners.give_to(caller, job)
    return job


def _check_storable(options: Mapping[str, Any]) -> None:
    try:
        text = json.dumps(dict(options), allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The options cannot be stored as JSON: {error}.", field="options") from error
    if len(text) > MAX_OPTIONS_BYTES:
        raise TooLarge(f"A job's options may take at most {MAX_OPTIONS_BYTES} bytes.", field="options")
    check_no_nul(dict(options), "options")


def enqueue(job: Job, *, by: Caller | None = None, coalesce: bool = False, quiet: timedelta = timedelta()) -> Job:
    """Queue the job. ``quiet`` debounces it: it waits until no identical request has come for that long.

    It waits a minute at most. If the request of ``by`` is retried, ``queued_before`` finds this job, so one request
    queues one job.
    """
    job.due_at = timezone.now() + quiet
    if coalesce:
        with locks.hold(f"queue {job.table_id}"):
            job = _join_twin(job) or _save(job, by)
    else:
        _save(job, by)
    transaction.on_commit(lambda: states.dispatch(pk=job.pk))
    return job


def _join_twin(job: Job) -> Job | None:
    # A job that has started may have read the table before whatever prompted this request.
    waiting = Job.objects.filter(state=State.QUEUED, attempt=0, cancel_requested=False)
    for twin in list(waiting.filter(table_id=job.table_id, kind=job.kind, user_id=job.user_id, key_id=job.key_id)):
        due_at = min(job.due_at, twin.created_at + MAX_POSTPONEMENT)
        if twin.options == job.options and waiting.filter(pk=twin.pk).update(due_at=due_at):
            return twin
    return None


def _save(job: Job, by: Caller | None) -> Job:
    limit = settings.MAX_QUEUED_JOBS_PER_USER
    if Job.objects.filter(state=State.QUEUED, user_id=job.user_id).count() >= limit:
        raise Throttled(f"{job.user} already has {limit} queued jobs, the limit set by MAX_QUEUED_JOBS_PER_USER.")
    with transaction.atomic():
        job.save()
        if by is not None:
            idempotency.record_job(by, job.id)
    return job


def get(caller: Caller, job_id: UUID | str) -> JobView:
    view = _find(caller, job_id)[1]
    decisions.note_read(caller, Action.SELECT, view.table, "job status")
    return _with_related(caller, [view])[0]


def wait(caller: Caller, job_id: UUID | str, seconds: float) -> JobView:
    """The job once it has ended, or as it is when the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while (view := get(caller, job_id)).is_active and time.monotonic() < deadline:
        with visits.resting():
            time.sleep(pause)
        pause = min(pause * 1.3, 0.5)
    return view


def list_jobs(
    caller: Caller,
    *,
    table: TableRef | None = None,
    kind: str | None = None,
    state: str | None = None,
    user: str | None = None,
    after: str = "",
    limit: int = 100,
) -> Page[JobView]:
    """The caller's own jobs and those of the tables that they may read, newest first."""
    decisions.note_read(caller, Action.SELECT, table, "list jobs")
    wanted = {"kind": kind, "state": state, "user": user}
    rows = Job.objects.filter(**{name: value for name, value in wanted.items() if value})
    if table is not None:
        record = registry.find_table(table)
        rows = rows.filter(table_id=record.id) if record else rows.filter(table_name=str(table))
    if not is_admin(caller):
        rows = rows.filter(Q(user_id=owners.user_id(caller.user)) | Q(table_id__in=_readable_tables(caller, rows)))
    found = page_of_rows(rows.order_by("-number"), after=after, limit=limit)
    owners.load_table_names({job.table_id for job in found.items if job.table_id})
    return Page(_with_related(caller, [view for job in found.items if (view := _view(caller, job))]), found.next_after)


def _with_related(caller: Caller, views: list[JobView]) -> list[JobView]:
    counts = job_partitions.count([view.number for view in views if view.shows_details], is_admin(caller))
    ended_badly = {view.id: view.number for view in views if view.state in (State.FAILED, State.CANCELED)}
    later = Job.objects.filter(number__gt=min(ended_badly.values(), default=0), retry_of__in=ended_badly)
    retries = dict(later.order_by("number").values_list("retry_of", "id"))
    return [
        replace(
            view,
            partitions=counts.get(view.number),
            retried_as=retries.get(view.id),
            may_retry=view.may_retry and view.id not in retries,
        )
        for view in views
    ]


def _readable_tables(caller: Caller, rows: QuerySet[Job]) -> list[UUID]:
    tables = (
        listings.candidates(caller).filter(Exists(rows.filter(table_id=OuterRef("id")))).values_list("id", "full_name")
    )
    return [each for each, name in tables if name and decisions.may(caller, Action.SELECT, TableRef.parse(name))]


def read_log(caller: Caller, job_id: UUID | str) -> QuerySet[LogLine]:
    job, view = _find(caller, job_id)
    if not view.shows_details:
        _refuse(caller, view, "A job's log goes to its requester and to unrestricted maintainers.")
    decisions.note_read(caller, Action.SELECT, view.table, "job log")
    return job.lines.order_by("id")


def list_partitions(caller: Caller, job_id: UUID | str) -> QuerySet[Partition]:
    """The partitions of the job's latest split, if the caller may know of them."""
    job, view = _find(caller, job_id)
    if not view.shows_details:
        _refuse(caller, view, "A job's partitions go to its requester and to unrestricted maintainers.")
    decisions.note_read(caller, Action.SELECT, view.table, "job partitions")
    return job_partitions.listing(job.number, is_admin(caller))


def cancel(caller: Caller, job_id: UUID | str) -> JobView:
    """Ask the job to stop. One that commits before it can be stopped still ends as succeeded."""
    job, view = _find(caller, job_id)
    if not _may_stop(caller, job, view.shows_details):
        _refuse(caller, view, "Only its requester or an admin may cancel a job.")
    decisions.note_read(caller, _action_of(job), view.table, f"cancel job {job.id}")
    if not states.request_cancel(job):
        job.refresh_from_db()
        if job.state != State.CANCELED:
            raise Conflict(f"The job cannot be canceled: it has already {'committed' if job.is_active else job.state}.")
    return _find(caller, job_id)[1]


def retry(caller: Caller, job_id: UUID | str) -> JobView:
    """Queue a failed or canceled job anew, as this caller. The old one stays as it ended."""
    job, view = _find(caller, job_id)
    if not _may_repeat(caller, job, view.shows_details):
        _refuse(caller, view, "Only its requester or an admin may retry this job.")
    if job.state not in (State.FAILED, State.CANCELED):
        raise Conflict(f"Only a failed or canceled job can be retried, and this one's state is {job.state}.")
    again = prepare(caller, job.kind, owners.target_ref(job), job.options, job.table_id, is_vouched=True)
    again.retry_of = job.id
    first = job
    while first.retry_of and (parent := Job.objects.filter(id=first.retry_of).first()):
        first = parent
    with locks.hold(f"retry {first.id}"):  # a second click must not commit twice
        earlier = next((each for each in _retries_of(first) if each.state not in (State.FAILED, State.CANCELED)), None)
        if earlier is not None:
            raise Conflict(f"The job has already been retried, as {earlier.id}.")
        return _own_view(caller, enqueue(again))


def _retries_of(first: Job) -> Iterator[Job]:
    """The retries of this job, their retries, and so on."""
    found = [first]
    while found := list(Job.objects.filter(number__gt=first.number, retry_of__in=[each.id for each in found])):
        yield from found


def _find(caller: Caller, job_id: UUID | str) -> tuple[Job, JobView]:
    try:
        job = Job.objects.get(id=UUID(str(job_id)))
    except (ValueError, Job.DoesNotExist):
        raise NotFound(f"There is no job {str(job_id)[:100]!r}.") from None
    view = _view(caller, job)
    if view is None:
        # The refusal names no table: a job's id must not tell a stranger that.
        decisions.refuse(caller, Action.SELECT, None, "The job is another user's.", f"job {job.id}")
    return job, view


def _refuse(caller: Caller, view: JobView, reason: str) -> NoReturn:
    decisions.refuse(caller, Action.MAINTAIN, view.table, reason, f"job {view.id}")


def _action_of(job: Job) -> Action:
    kind: JobKind | None = all_kinds().get(job.kind)
    return kind.action if kind else Action.MAINTAIN


def is_admin(caller: Caller) -> bool:
    return principal_of(caller).is_admin


def oversees(caller: Caller, ref: TableRef | None) -> bool:
    """Whether the caller is an admin, or may maintain the table and read all of it."""
    return is_admin(caller) or (ref is not None and decisions.may(caller, Action.MAINTAIN, ref, unrestricted=True))


def _may_stop(caller: Caller, job: Job, shows_details: bool) -> bool:
    """The owner or an admin may. Nobody can sign in as the built-in user, so unrestricted maintainers stop its jobs."""
    is_unattended = job.user_id is None and shows_details
    return not caller.viewed_by and (owners.owns(caller, job) or is_admin(caller) or is_unattended)


def _may_repeat(caller: Caller, job: Job, shows_details: bool) -> bool:
    is_upkeep = _action_of(job) == Action.MAINTAIN and shows_details
    return not caller.viewed_by and (owners.owns(caller, job) or is_admin(caller) or is_upkeep)


def _own_view(caller: Caller, job: Job) -> JobView:
    view = _view(caller, job)
    assert view is not None
    return view


def _view(caller: Caller, job: Job) -> JobView | None:
    # Rights on a table name do not extend to a dropped table that once had that name.
    ref = owners.present_ref(job)
    is_own = owners.owns(caller, job)
    # A statement's text and errors tell of the tables that it reads, which the target's maintainer may not see.
    kind = all_kinds().get(job.kind)
    is_overseer = is_admin(caller) if kind and kind.queued_by else oversees(caller, ref)
    if not (is_own or is_overseer or (ref is not None and decisions.may(caller, Action.SELECT, ref))):
        return None
    details = is_own or is_overseer
    shows_result = details
    if is_own and not is_overseer and _action_of(job) == Action.MAINTAIN:  # such results count the whole table
        decision = decisions.evaluate(caller, Action.MAINTAIN, owners.shown_ref(job))
        may_alter = decisions.may(caller, Action.ALTER_TABLE, owners.shown_ref(job), unrestricted=True)
        shows_result = (decision.allowed and not decision.row_filters) or (may_alter and not decision.allowed)
    can_stop = job.is_active and not job.cancel_requested and job.phase != Phase.COMMITTED
    can_repeat = job.state in (State.FAILED, State.CANCELED) and (ref is not None or job.table_id is None)
    return JobView(
        number=job.number,
        id=job.id,
        kind=job.kind,
        table=ref or TableRef.parse(job.table_name),
        has_table=ref is not None,
        user=job.user,
        origin=job.origin,
        retry_of=job.retry_of,
        state=job.state,
        stage=job.stage,
        fraction=job.fraction,
        attempt=job.attempt,
        cancel_requested=job.cancel_requested,
        created_at=job.created_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
        duration=job.duration,
        options=job.options if details else None,
        result=job.result if shows_result else None,
        error=job.error if details else None,
        failure=states.error_of(job) if details else None,
        is_active=job.is_active,
        is_own=is_own,
        shows_details=details,
        may_cancel=can_stop and _may_stop(caller, job, details),
        may_retry=can_repeat and _may_repeat(caller, job, details),
    )
