"""Checkpoints and compactions as jobs: starting them, by request or unattended, and which are under way."""

import logging
from dataclasses import dataclass, replace
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller, system_caller
from lancegate.core.errors import LancegateError, Throttled
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.processes import locks
from lancegate.core.write_specs import WriteSpec
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.lsm import backlogs, write_path
from lancegate.records.jobs.models import ACTIVE, Job, State
from lancegate.services.automation import jobs
from lancegate.services.lsm.job_kinds import CHECKPOINT, COMPACT

logger = logging.getLogger(__name__)

KINDS = (CHECKPOINT, COMPACT)
PAUSE_AFTER_FAILURE = timedelta(minutes=1)


@dataclass(frozen=True)
class Stats(backlogs.Backlog):
    indexes: list[str]  # the indexes that are also maintained for fresh rows
    job_id: UUID | None  # of a checkpoint or compaction that is queued or running

    @property
    def bytes(self) -> int:
        return sum(bucket.bytes for bucket in self.buckets)

    @property
    def generations(self) -> int:
        return sum(len(bucket.generations) for bucket in self.buckets)

    def is_compacting(self, bucket: write_path.Bucket) -> bool:
        """Whether an active job will compact this bucket. A job with no targets chosen yet will compact them all."""
        has_targets = any(each.target_generation for each in self.buckets)
        return self.job_id is not None and (bucket.is_behind_target or not has_targets)


def _jobs_of(table_id: UUID) -> QuerySet[Job]:
    return Job.objects.filter(table_id=table_id, kind__in=KINDS)


def stats(table: OpenTable) -> Stats | None:
    buckets = write_path.buckets(table)
    if buckets is None:
        return None
    job = _jobs_of(table.id).filter(state__in=ACTIVE).order_by("number").first()
    targets = job.notes.get("targets", {}).get("generations", {}) if job else {}
    buckets = [replace(each, target_generation=targets.get(each.shard_id)) for each in buckets]
    return Stats(buckets, write_path.maintained_indexes(table), job.id if job else None)


def set_spec(caller: Caller, ref: TableRef, spec: WriteSpec) -> None:
    write_path.set_spec(open_table(caller, ref, Action.ALTER_TABLE, detail="set write spec"), spec)


def unset_spec(caller: Caller, ref: TableRef, at: At = LATEST) -> None:
    """Fold the fresh rows into the base table, and leave the write path."""
    write_path.unset_spec(open_table(caller, ref, Action.ALTER_TABLE, at, detail="unset write spec"))


def flush(caller: Caller, ref: TableRef) -> None:
    write_path.flush(open_table(caller, ref, Action.MAINTAIN, detail="flush"))


def start_compaction(caller: Caller, ref: TableRef) -> jobs.JobView:
    table = open_table(caller, ref, Action.MAINTAIN, detail="compact")
    with locks.hold(f"checkpoints {table.id}"):
        if _jobs_of(table.id).filter(state__in=ACTIVE).exists():
            raise Throttled(f"A compaction of {ref} is already under way.")
        return jobs.submit(caller, COMPACT, ref)


def start_due() -> None:
    """Queue a checkpoint for each table whose fresh rows are too many or too old."""
    for watched in backlogs.watched_tables():
        try:
            if _is_due(backlogs.backlog(watched)):
                _start_unattended(watched.table_id, watched.table.ref)
        except LancegateError as error:
            logger.debug("Cannot look at the fresh rows of %s: %s", watched.table, error.message)


def _is_due(backlog: backlogs.Backlog) -> bool:
    if backlog.waiting_since is None:
        return False
    age = (timezone.now() - backlog.waiting_since).total_seconds()
    return 0 < settings.LSM_CHECKPOINT_ROWS <= backlog.rows or 0 < settings.LSM_CHECKPOINT_SECONDS <= age


def _start_unattended(table_id: UUID, ref: TableRef) -> None:
    with locks.hold(f"checkpoints {table_id}"):
        last = _jobs_of(table_id).order_by("-number").first()
        ended_badly_at = last.finished_at if last and last.state in (State.FAILED, State.CANCELED) else None
        is_pausing = ended_badly_at is not None and timezone.now() - ended_badly_at < PAUSE_AFTER_FAILURE
        if not is_pausing and not _jobs_of(table_id).filter(state__in=ACTIVE).exists():
            jobs.submit(system_caller("automatic"), CHECKPOINT, ref)


def collect_garbage() -> None:
    for watched in backlogs.watched_tables():
        try:
            backlogs.collect_garbage(watched)
        except LancegateError as error:
            logger.warning("Cannot collect the MemWAL of %s: %s", watched.table, error.message)
