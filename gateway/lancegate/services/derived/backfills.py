"""The jobs that backfill computed columns and change their expressions, and the automatic queuing of backfills."""

import logging
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone
from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path
from lancegate.core.caller import Caller, system_caller
from lancegate.core.errors import InvalidInput, LancegateError
from lancegate.core.names import At, TableRef
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.derived import backfill, declaring
from lancegate.door.upkeep import index_builds, indexes
from lancegate.door.upkeep.index_specs import IndexSpec
from lancegate.door.writes import columns
from lancegate.records.catalog.models import Table
from lancegate.records.jobs.models import ACTIVE, Job, State
from lancegate.records.upkeep.models import Health
from lancegate.services.automation import jobs
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options
from lancegate.services.automation.kinds import JobKind, read_options
from lancegate.services.upkeep import checkups
from lancegate.services.upkeep.findings import STALE_ROWS

logger = logging.getLogger(__name__)

BACKFILL, RECOMPUTE = "backfill", "recompute"
WAY_IN = "freshness"
_LONGEST_PAUSE = timedelta(minutes=30)


class BackfillOptions(serializers.Serializer[Any]):
    column = serializers.CharField(required=False, trim_whitespace=False)
    where = serializers.CharField(required=False)
    retry_failed = serializers.BooleanField(default=True)
    branch = serializers.CharField(required=False)


class RecomputeOptions(serializers.Serializer[Any]):
    column = serializers.CharField(trim_whitespace=False)
    expression = serializers.CharField()
    branch = serializers.CharField(required=False)


def _open_to_fill(caller: Caller, ref: TableRef, options: Options) -> OpenTable:
    """Whoever may declare a column may fill it, and so may a maintainer."""
    at = At(branch=branch if isinstance(branch := options.get("branch"), str) else None)
    if not decisions.may(caller, Action.MAINTAIN, ref) and decisions.may(caller, Action.ALTER_TABLE, ref):
        return columns.open_to_alter(caller, ref, at, "backfill job")
    return open_table(caller, ref, Action.MAINTAIN, at, detail="backfill job")


def _where(request: JobRequest, options: Options) -> str | None:
    return backfill.checked_filter(request.table, options["where"]) if "where" in options else None


def _check_backfill(request: JobRequest) -> Options:
    options = read_options(BackfillOptions, request.options)
    if not backfill.related(request.table.stored_schema, options.get("column")):
        raise InvalidInput(f"{request.ref} has no computed column.", field="column")
    _where(request, options)
    return options


def _result(run: JobRun, source_version: int, filled: backfill.Filled) -> Options:
    if filled.failed:
        run.log("Some rows failed. The column's failures list them, with their reasons.")
    return {
        "version": filled.version,
        "source_version": source_version,
        "rows_assigned": filled.assigned,
        "rows_failed": filled.failed,
        "rows_remaining": filled.remaining,
    }


def _backfill(run: JobRun) -> Options:
    run.commits_in_parts()
    options, table = run.options, run.table
    filled = backfill.fill(
        table, options.get("column"), run, run.id, where=_where(run, options), retry=options["retry_failed"]
    )
    return _result(run, table.version, filled)


def _to_alter(request: JobRequest, options: Options) -> OpenTable:
    return request.open(Action.ALTER_TABLE, At(branch=options.get("branch")), also=[Action.SELECT], unrestricted=True)


def _check_recompute(request: JobRequest) -> Options:
    options = read_options(RecomputeOptions, request.options)
    declaring.plan_replacing(_to_alter(request, options), options["column"], options["expression"])
    return options


def _recompute(run: JobRun) -> Options:
    run.commits_in_parts()
    table, name = _to_alter(run, run.options), run.options["column"]
    if (beside := declaring.begin_replacing(table, name, run.options["expression"])) is None:
        return _result(run, table.version, backfill.fill(table, name, run, run.id, where=None, retry=True))
    filled = backfill.fill(table.latest(), beside, run, run.id, where=None, retry=True, share=0.9)
    _index_alike(run, table, name, beside)
    run.progress("switching", 0.99)
    filled.version = declaring.finish_replacing(table, name)
    return _result(run, table.version, filled)


def _index_alike(run: JobRun, table: OpenTable, old: str, new: str) -> None:
    """Give the new column the old one's indexes before it takes its place, so that no search runs without them.

    The built-in user builds them, since a user who may alter a table need not be its maintainer.
    """
    upkeep = open_table(system_caller(RECOMPUTE), table.ref, Action.MAINTAIN, table.at, detail="recompute job")
    present = indexes.list_indexes(upkeep)
    for index in present:
        # Two indexes cannot share a name, so the name alternates between ``x`` and ``x_2``.
        name = index.name.removesuffix("_2") if index.name.endswith("_2") else f"{index.name}_2"
        if index.columns == (join_path([old]),) and all(each.name != name for each in present):
            spec = IndexSpec(
                join_path([new]), index.type, name, parameters={"metric": index.metric} if index.metric else {}
            )
            try:
                index_builds.build(upkeep.latest(), spec, run, may_split=False)
            except InvalidInput as error:
                run.log(f"The index {index.name} does not suit the new values, and goes. {error.message}")


_BOTH: dict[str, Any] = {"maintenance": True, "repeatable": True, "clean_up": checkups.after_job}
kinds = [
    JobKind(
        BACKFILL,
        Action.MAINTAIN,
        _check_backfill,
        _backfill,
        options=BackfillOptions,
        authorize_with=_open_to_fill,
        **_BOTH,
    ),
    JobKind(RECOMPUTE, Action.ALTER_TABLE, _check_recompute, _recompute, unrestricted=True, **_BOTH),
]


def fill_stale_rows() -> None:
    """Queue a backfill for each table that has stale rows, even with autopilot off. Each failure doubles the pause."""
    behind = Health.objects.filter(
        findings__has_key=STALE_ROWS, table__state=Table.State.PRESENT, table__catalog__read_only=False
    )
    with locks.hold(WAY_IN):
        active = Job.objects.filter(kind__in=(BACKFILL, RECOMPUTE), state__in=ACTIVE)
        room = max(settings.AUTOPILOT_JOBS, 1) - active.filter(origin=WAY_IN).count()
        for health in list(behind.exclude(table__in=active.values("table_id")).select_related("table")):
            if room > 0 and _is_due(health):
                try:
                    jobs.submit(system_caller(WAY_IN), BACKFILL, health.table.ref, {"retry_failed": False})
                    room -= 1
                except LancegateError as error:
                    logger.warning("Cannot queue a backfill of %s: %s", health.table, error.message)


def _is_due(health: Health) -> bool:
    runs = list(Job.objects.filter(table_id=health.table_id, kind__in=(BACKFILL, RECOMPUTE)).order_by("-number")[:10])
    if not runs or runs[0].finished_at is None:
        return not runs
    if runs[0].state == State.CANCELED:
        pause = _LONGEST_PAUSE
    else:
        failures = next((count for count, job in enumerate(runs) if job.state != State.FAILED), len(runs))
        pause = min(timedelta(seconds=settings.HEALTH_SECONDS * (2**failures - 1) / 2), _LONGEST_PAUSE)
    return timezone.now() >= runs[0].finished_at + pause
