"""The job that refreshes a materialized view, and the sweep that queues it when a source has changed."""

import logging
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import F
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError
from lancegate.core.names import TableRef
from lancegate.door.access import refreshing
from lancegate.door.derived import view_freshness, views
from lancegate.records.catalog.models import Table
from lancegate.records.jobs import owners, states
from lancegate.records.jobs.models import ACTIVE, Job, State
from lancegate.records.views import registry
from lancegate.records.views.models import View
from lancegate.services.automation import jobs
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options
from lancegate.services.automation.kinds import JobKind

logger = logging.getLogger(__name__)

KIND = "refresh_view"
_LONGEST_PAUSE_SECONDS = 3600  # after failures


def submit(caller: Caller, ref: TableRef, *, is_full: bool = False, is_first: bool = False) -> jobs.JobView:
    """If a first refresh fails, the view is not made."""
    options = {name: True for name, is_set in (("full", is_full), ("is_first", is_first)) if is_set}
    job = jobs.queued_before(caller)
    job = job or jobs.enqueue(jobs.prepare(caller, KIND, ref, options, is_vouched=True), by=caller, coalesce=True)
    return jobs.get(caller, job.id)


def _run(job: JobRun) -> dict[str, Any]:
    from lancegate.services.derived import view_refreshes  # it loads DataFusion

    try:
        return view_refreshes.refresh(job, job.ref, is_full=job.options.get("full", False))
    except LancegateError:
        if job.options.get("is_first"):  # before its maker hears of it, and tries again
            views.discard_unfilled(job.table.id)
        raise


def _clean_up(job: Job) -> None:
    if job.table_id is None or job.state == State.SUCCEEDED:
        return
    if job.options.get("is_first"):
        views.discard_unfilled(job.table_id)
    later = View.objects.filter(id=job.table_id).exclude(tried_at__gte=job.finished_at)
    later.update(tried_at=job.finished_at, failures=F("failures") + 1, error=job.error or "The refresh was canceled.")


class _Refresh(JobKind):
    def authorize(self, caller: Caller, ref: TableRef, options: Options) -> JobRequest:
        return JobRequest(caller, ref, options, refreshing.open_to_refresh(caller, ref))


kinds = [
    _Refresh(
        KIND,
        Action.CREATE_TABLE,
        lambda request: request.options,
        _run,
        repeatable=True,
        clean_up=_clean_up,
        queued_by="REFRESH MATERIALIZED VIEW, or POST /api/v1/views/NAME/refresh",
    )
]


def refresh_stale() -> None:
    """Each view is refreshed as its maker, with the rights that they have now."""
    present = Table.objects.filter(state=Table.State.PRESENT, catalog__read_only=False).values("id")
    busy = Job.objects.filter(kind=KIND, state__in=ACTIVE, table_id__isnull=False).values("table_id")
    for view in View.objects.filter(id__in=present, auto_refresh=True).exclude(id__in=busy):
        if _is_due(view) and not view_freshness.is_fresh(view) and (ref := registry.name_now(view.id)):
            row = View.objects.filter(id=view.id)
            if row.filter(tried_at=view.tried_at).update(tried_at=timezone.now()):  # or another machine has
                try:
                    submit(owners.acting_as_owner(view, "view refresh"), ref)
                except LancegateError as error:
                    logger.warning("Cannot refresh the view %s: %s", ref, error.message)
                    row.update(failures=F("failures") + 1, error=states.storable(error.message))


def _is_due(view: View) -> bool:
    seconds = view.interval_seconds or settings.VIEW_REFRESH_SECONDS
    pause = max(seconds, min(seconds * 2 ** min(view.failures, 20), _LONGEST_PAUSE_SECONDS))
    return view.tried_at is None or timezone.now() >= view.tried_at + timedelta(seconds=pause)
