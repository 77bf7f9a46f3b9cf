"""Queues the jobs that fix stored findings, as the built-in user. Its only state is the history of its own jobs."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile
from uuid import UUID

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from lancegate.core.caller import system_caller
from lancegate.core.errors import LancegateError
from lancegate.core.processes import locks
from lancegate.records.catalog.models import Table
from lancegate.records.jobs.models import ACTIVE, Job, State
from lancegate.records.upkeep.models import Autopilot, Health
from lancegate.services.automation import jobs
from lancegate.services.upkeep.findings import FIXED_BY
from lancegate.services.upkeep.policies import Policies, Policy

logger = logging.getLogger(__name__)

WAY_IN = "autopilot"
KINDS = ("optimize", "refresh_indexes", "vacuum")
LONGEST_PAUSE = timedelta(hours=6)
_REMEMBERED = 20


@dataclass(frozen=True)
class Step:
    """One kind of autopilot's work on one table. Each backs off alone: failing compactions do not stop vacuums."""

    kind: str
    last_run_at: datetime | None
    failures: int  # in a row
    paused_until: datetime | None
    left_version: int | None  # the version that its last run ended on


def steps(table_id: UUID) -> list[Step]:
    return [_step(table_id, kind) for kind in KINDS]


def _step(table_id: UUID, kind: str) -> Step:
    ended = Job.objects.filter(table_id=table_id, kind=kind, origin=WAY_IN, user_id=None, finished_at__isnull=False)
    runs = list(ended.order_by("-number")[:_REMEMBERED])
    if not runs or runs[0].finished_at is None:
        return Step(kind, None, 0, None, None)
    failures = len(list(takewhile(lambda job: job.state == State.FAILED, runs)))
    usual = timedelta(seconds=settings.AUTOPILOT_PAUSE_SECONDS)
    until = runs[0].finished_at + min(usual * 2**failures, max(usual, LONGEST_PAUSE))
    version = (runs[0].result or {}).get("version")
    return Step(kind, runs[0].finished_at, failures, until if until > timezone.now() else None, version)


def fly() -> None:
    on = Autopilot.objects.filter(enabled=True)
    asked_for = Q(table__in=on.values("table_id")) | Q(table__catalog__in=on.values("catalog_id"))
    # Where autopilot is on only by default, wait a little, as a burst of writes may still be going on.
    quiet_since = timezone.now() - timedelta(seconds=min(settings.HEALTH_SECONDS / 3, 10))
    with locks.hold("autopilot"):
        active = Job.objects.filter(state__in=ACTIVE, is_maintenance=True)
        room = settings.AUTOPILOT_JOBS - active.filter(origin=WAY_IN).count()
        waiting = (
            Health.objects.filter(findings__isnull=False, table__state=Table.State.PRESENT)
            .filter(asked_for | Q(table__is_written_here=True, measured_at__lte=quiet_since))
            .filter(table__catalog__read_only=False)
            .exclude(table__in=active.filter(table_id__isnull=False).values("table_id"))
        )
        policies = Policies()
        for health in list(waiting.select_related("table").order_by("measured_at")) if room > 0 else []:
            room -= _tend(health, policies.of(health.table_id, health.table.ref.catalog).as_for(health.table))
            if room == 0:
                break


def _is_futile(step: Step, health: Health, policy: Policy) -> bool:
    """Whether the step has already run on this version with these settings, and so would change nothing."""
    if step.last_run_at is None or (policy.changed_at and policy.changed_at > step.last_run_at):
        return False
    return step.left_version == health.version


def _tend(health: Health, policy: Policy) -> bool:
    """Queue the step that has waited longest, if any is due."""
    if not policy.enabled or (policy.changed_at and health.measured_at < policy.changed_at):
        return False
    wanted = {FIXED_BY.get(finding) for finding in health.findings or ()}
    candidates = [_step(health.table_id, kind) for kind in KINDS if kind in wanted and getattr(policy, kind)]
    due = [step for step in candidates if not step.paused_until and not _is_futile(step, health, policy)]
    if not due:
        return False
    kind = min(due, key=lambda step: step.last_run_at.timestamp() if step.last_run_at else 0).kind
    # With no vacuum, whatever is rewritten stays on disk twice.
    options = policy.options_for(kind) | ({} if policy.vacuum else {"incremental": True})
    try:
        jobs.submit(system_caller(WAY_IN), kind, health.table.ref, options, coalesce=True)
    except LancegateError as error:
        logger.warning("Autopilot cannot queue %s for %s: %s", kind, health.table, error.message)
        return False
    return True
