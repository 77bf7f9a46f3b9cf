"""The job that refreshes a materialized view."""

from typing import Any

from django.db.models import F

from lancegate.core.actions import Action
from lancegate.core.errors import LancegateError
from lancegate.door.access import refreshing
from lancegate.door.derived import views
from lancegate.records.jobs.models import Job, State
from lancegate.records.views.models import View
from lancegate.services.automation.job_runs import JobRun
from lancegate.services.automation.kinds import JobKind
from lancegate.services.derived.view_jobs import KIND


def _run(job: JobRun) -> dict[str, Any]:
    from lancegate.services.derived import view_refreshes  # it loads DataFusion

    try:
        return view_refreshes.refresh(job, job.ref, is_full=job.options.get("full", False))
    except LancegateError:
        if job.options.get("is_first"):  # drop it before its maker sees the failure and tries again
            views.discard_unfilled(job.table.id)
        raise


def _clean_up(job: Job) -> None:
    if job.table_id is None or job.state == State.SUCCEEDED:
        return
    if job.options.get("is_first"):
        views.discard_unfilled(job.table_id)
    later = View.objects.filter(id=job.table_id).exclude(tried_at__gte=job.finished_at)
    later.update(tried_at=job.finished_at, failures=F("failures") + 1, error=job.error or "The refresh was canceled.")


kinds = [
    JobKind(
        KIND,
        Action.CREATE_TABLE,
        lambda request: request.options,
        _run,
        repeatable=True,
        clean_up=_clean_up,
        authorize_with=lambda caller, ref, _: refreshing.open_to_refresh(caller, ref),
        queued_by="REFRESH MATERIALIZED VIEW, or POST /api/v1/views/NAME/refresh",
    )
]
