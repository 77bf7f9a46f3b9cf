"""What a kind of job works with: the request, and while it runs its progress, its log and its commits.

A job is stopped by ``Canceled``, which ``progress`` raises, or failing that by ending its process. Neither may happen
once it has committed, so it records a phase before it could. Taking a table's write lock does that by itself.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn
from uuid import UUID

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError, TableNotFound
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.processes import locks
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.automation import job_targets
from lancegate.records.jobs import owners, partitions, states
from lancegate.records.jobs.models import ACTIVE, Job, Partition, Phase, State
from lancegate.services.automation.job_splits import Coordinator, DoPartition

Options = dict[str, Any]
# A handle, the id of a table that may be too damaged to open, or None if the job knows its table only by name.
Target = OpenTable | UUID | None

REPORT_SECONDS = 0.25
MAX_LOG_LINES = 1000
# Only success shows a full bar.
MAX_FRACTION = 0.99


class Canceled(Exception):
    """Stops a job that was canceled. Do not catch it. It does no harm if Lance wraps it in an error of its own."""


@dataclass
class JobRequest:
    caller: Caller
    ref: TableRef
    options: Options
    target: Target

    @property
    def existing(self) -> OpenTable | None:
        return None if isinstance(self.target, UUID) else self.target

    @property
    def table_id(self) -> UUID | None:
        return self.target.id if isinstance(self.target, OpenTable) else self.target

    @property
    def table(self) -> OpenTable:
        """The table, opened for the kind's action."""
        if self.existing is None:
            raise TableNotFound(f"There is no table {self.ref}.")
        return self.existing

    def open(
        self, action: Action, at: At = LATEST, *, also: Sequence[Action] = (), unrestricted: bool = False
    ) -> OpenTable:
        """The same table for another action, or at another point in its history."""
        table = open_table(self.caller, self.ref, action, at, also=also, unrestricted=unrestricted, detail="job")
        self._expect_same(table.id)
        return table

    def _expect_same(self, table_id: UUID) -> None:
        if self.existing is not None and table_id != self.existing.id:
            raise TableNotFound(f"The table {self.ref} was dropped or renamed meanwhile.")


class JobRun(JobRequest):
    def __init__(self, request: JobRequest, job: Job, until_the_end: ExitStack, do_partition: DoPartition) -> None:
        super().__init__(request.caller, request.ref, request.options, request.target)
        self.id, self.attempt, self.notes = job.id, job.attempt, job.notes
        self.was_canceled = False
        self.partitions = Coordinator(job, self, do_partition)
        self._job, self._until_the_end = job, until_the_end
        self._reported_at = 0.0
        self._lines = 0
        self._commits_without_write_lock = self._holds_lock = self._commits_in_parts = False

    def progress(self, stage: str, fraction: float) -> None:
        """Say how far the whole job is, from 0 to 1. It is cheap, never goes back, and raises ``Canceled``."""
        job, stage = self._job, states.storable(stage)[:200]
        is_news = stage != job.stage or (fraction > 0 and job.fraction == 0)
        job.stage, job.fraction = stage, max(job.fraction, min(fraction, MAX_FRACTION))
        if is_news or self.was_canceled or time.monotonic() - self._reported_at >= REPORT_SECONDS:
            self._reported_at = time.monotonic()
            states.held(job).update(stage=job.stage, fraction=job.fraction)
            self.check_canceled()

    def check_canceled(self) -> None:
        wanted = states.held(self._job).values_list("cancel_requested", flat=True).first()
        if wanted is None or (wanted and not may_have_committed(self._job)):
            self._stop()

    def log(self, text: str) -> None:
        """Add a line to the job's log. The requester reads it, so under a row filter it must count no hidden rows."""
        self._lines += 1
        if self._lines <= MAX_LOG_LINES:
            states.write_log(self._job, text if self._lines < MAX_LOG_LINES else "The rest of the log is left out.")

    def remember(self, **notes: Any) -> None:
        """Keep JSON values in ``notes``, for the next attempt and for the kind's ``clean_up``."""
        self.notes.update(notes)
        states.held(self._job).update(notes=self.notes)

    def about_to_commit(self) -> None:
        """For a commit without the write lock, such as making the table. From here only ``progress`` stops the job."""
        self._commits_without_write_lock = True
        table_id = self.table_id
        self._enter(table_id, None, job_targets.version_of(table_id, None) if table_id else None)

    def commits_in_parts(self) -> None:
        """Declare that each commit of this repeatable job is valid alone, so the job can be stopped between commits."""
        self._commits_in_parts = True

    def point_of_no_return(self) -> None:
        """For a change that makes no version, such as deleting files. From here nothing stops the job."""
        self._record(Phase.COMMITTED)

    def abort(self, error: LancegateError) -> NoReturn:
        """Fail the job and end its process.

        Call it from another thread, for work that cannot be interrupted and has not begun to commit.
        """
        _fail_and_exit(self._job, error)

    def write_lock_taken(self, ref: TableRef, table_id: UUID, branch: str | None, version: int) -> None:
        if ref == self.ref:
            self._expect_same(table_id)
        self._enter(table_id, branch, version)

    def releasing_write_lock(self) -> None:
        """Record whether the job has committed. The lock kept our other writers out, so the table's version tells."""
        if may_have_committed(self._job) and not self._commits_in_parts:
            states.set_phase(self._job, Phase.COMMITTED)
        elif not self._commits_without_write_lock:
            states.set_phase(self._job, Phase.WORKING)

    def _enter(self, table_id: UUID | None, branch: str | None, version: int | None) -> None:
        before = {"table_id": table_id and str(table_id), "branch": branch, "version": version}
        if may_have_committed(self._job):  # an earlier step committed, which a new record must not hide
            states.set_phase(self._job, Phase.COMMITTED)
        self._record(Phase.COMMITTING, before)

    def _record(self, phase: Phase, before: dict[str, Any] | None = None) -> None:
        """Save the phase in one conditional update, which fails if the job was canceled or has another attempt."""
        job = self._job
        if not self._holds_lock:
            self._until_the_end.enter_context(commit_lock(job))
            self._holds_lock = True
        row = states.held(job)
        if job.phase == Phase.COMMITTED:
            phase = Phase.COMMITTED
        elif not may_have_committed(job):
            row = row.filter(cancel_requested=False)
        if not row.update(phase=phase, before_commit=before):
            self._stop()
        job.phase, job.before_commit = phase, before

    def _stop(self) -> None:
        self.was_canceled = True
        raise Canceled


class PartitionRun(JobRequest):
    """One attempt at a partition, with the rights that the job's requester has now. It never commits."""

    def __init__(self, request: JobRequest, partition: Partition, on_progress: Callable[[], None]) -> None:
        super().__init__(request.caller, request.ref, request.options, request.target)
        self.plan, self.input = partition.split.plan, partition.input
        self._partition, self._on_progress = partition, on_progress
        self._fraction = self._reported_at = 0.0
        self.interruption: Exception | None = None  # what ``progress`` raised, as Lance and DataFusion wrap that

    def progress(self, fraction: float) -> None:
        """Say how far the partition is, from 0 to 1. It is cheap, never goes back, and raises ``Canceled``."""
        self._fraction = max(self._fraction, min(fraction, MAX_FRACTION))
        if time.monotonic() - self._reported_at < REPORT_SECONDS:
            return
        try:
            self._report()
        except Exception as error:
            self.interruption = error
            raise
        self._reported_at = time.monotonic()

    def _report(self) -> None:
        if not partitions.held(self._partition).update(fraction=self._fraction):
            raise Canceled
        self._on_progress()

    def abort(self, error: LancegateError) -> NoReturn:
        """Fail the whole job, and end this process."""
        mine = partitions.held(self._partition).values("split__job")
        _fail_and_exit(Job.objects.filter(pk__in=mine, state__in=ACTIVE).first(), error)


def _fail_and_exit(job: Job | None, error: LancegateError) -> NoReturn:
    try:
        if job is not None:
            states.finish(job, State.FAILED, error=error)
    finally:
        os._exit(1)


def commit_lock(job: Job) -> AbstractContextManager[None]:
    """The lock held by an attempt that may commit, so that the next attempt cannot inspect the table meanwhile."""
    return locks.hold(f"job {job.id}")


def may_have_committed(job: Job) -> bool:
    """False only if it is certain that the job has not changed its table."""
    if job.phase in (Phase.WORKING, Phase.COMMITTED):
        return job.phase == Phase.COMMITTED
    before = job.before_commit or {}
    if before["table_id"] is None:
        return job_targets.find(owners.shown_ref(job)) is not None
    return bool(job_targets.version_of(UUID(before["table_id"]), before["branch"]) != before["version"])
