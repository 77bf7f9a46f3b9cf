"""Queues the refresh of a materialized view, when it is asked for or when a source has changed."""

import logging
from datetime import timedelta

from django.conf import settings
from django.db.models import F
from django.utils import timezone

from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError
from lancegate.core.names import TableRef
from lancegate.door.derived import view_freshness
from lancegate.records.catalog.models import Table
from lancegate.records.jobs import owners, states
from lancegate.records.jobs.models import ACTIVE, Job
from lancegate.records.views import registry
from lancegate.records.views.models import View
from lancegate.services.automation import jobs

logger = logging.getLogger(__name__)

KIND = "refresh_view"
_LONGEST_PAUSE_SECONDS = 3600  # after failures


def submit(caller: Caller, ref: TableRef, *, is_full: bool = False, is_first: bool = False) -> jobs.JobView:
    """Queue a refresh. With ``is_first``, a failure removes the view again."""
    options = {name: True for name, is_set in (("full", is_full), ("is_first", is_first)) if is_set}
    job = jobs.queued_before(caller)
    job = job or jobs.enqueue(jobs.prepare(caller, KIND, ref, options, is_vouched=True), by=caller, coalesce=True)
    return jobs.get(caller, job.id)


def refresh_stale() -> None:
    """Queue a refresh of each stale view that is due, as its maker and with the rights that they have now."""
    present = Table.objects.filter(state=Table.State.PRESENT, catalog__read_only=False).values("id")
    busy = Job.objects.filter(kind=KIND, state__in=ACTIVE, table_id__isnull=False).values("table_id")
    for view in View.objects.filter(id__in=present, auto_refresh=True).exclude(id__in=busy):
        if _is_due(view) and not view_freshness.is_fresh(view) and (ref := registry.name_now(view.id)):
            row = View.objects.filter(id=view.id)
            if row.filter(tried_at=view.tried_at).update(tried_at=timezone.now()):  # only one machine wins
                try:
                    submit(owners.acting_as_owner(view, "view refresh"), ref)
                except LancegateError as error:
                    logger.warning("Cannot refresh the view %s: %s", ref, error.message)
                    row.update(failures=F("failures") + 1, error=states.storable(error.message))


def _is_due(view: View) -> bool:
    seconds = view.interval_seconds or settings.VIEW_REFRESH_SECONDS
    pause = max(seconds, min(seconds * 2 ** min(view.failures, 20), _LONGEST_PAUSE_SECONDS))
    return view.tried_at is None or timezone.now() >= view.tried_at + timedelta(seconds=pause)
