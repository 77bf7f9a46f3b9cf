"""What needs attention, what is running, and what has been served and denied."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.defaultfilters import filesizeformat

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.door.catalogs import listings
from lancegate.records.jobs.models import ACTIVE
from lancegate.services.automation import jobs, troubles
from lancegate.services.people import activity
from lancegate.services.upkeep import findings
from lancegate_console import charts
from lancegate_console.navigation import Link
from lancegate_console.pages import page
from lancegate_console.screens.catalogs import first_steps

FINDINGS_SHOWN = 25
JOBS_SHOWN = 5
USERS_SHOWN = 8
# For each choice of span: how many bars, and the hours in each.
SPANS = {"day": (24, 1), "week": (28, 6), "month": (30, 24)}
_PAGES = {"sink": "sink", "schedule": "schedule", "trigger": "trigger", "webhook": "webhook-deliveries"}


@page("overview", "overview")
def overview(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = findings.list_findings(caller)
    active = [job for state in ACTIVE[::-1] for job in jobs.list_jobs(caller, state=state, limit=JOBS_SHOWN).items]
    failed = troubles.failed_jobs(caller)
    failing = troubles.of_automation(caller, failed)
    tables = listings.list_tables(caller, None, limit=JOBS_SHOWN)
    context: dict[str, Any] = {
        "findings": found[:FINDINGS_SHOWN],
        "troubles": [(each, _PAGES[each.noun]) for each in failing[:FINDINGS_SHOWN]],
        "finding_count": len(found) + len(failing),
        "jobs": active + failed[:JOBS_SHOWN],
        "tables": tables,
        "steps": first_steps.still_to_take(caller, has_tables=bool(tables.items)),
        "demo": first_steps.in_the_demo(caller),
    }
    if decisions.may(caller, Action.READ_AUDIT):
        span = request.GET["span"] if request.GET.get("span") in SPANS else "day"
        periods = activity.recent(caller, periods=SPANS[span][0], hours_each=SPANS[span][1])
        served = [(f"{each.start:%d %b %H:%M} UTC", each.bytes_served) for each in periods]
        denials = [(f"{each.start:%d %b %H:%M} UTC", each.denials) for each in periods]
        context |= {
            "span": span,
            "usage": activity.by_user(caller, hours=SPANS[span][0] * SPANS[span][1], limit=USERS_SHOWN),
            "spans": list(SPANS),
            "served": charts.bar_chart(served, filesizeformat),
            "served_total": sum(each.bytes_served for each in periods),
            "denials": charts.bar_chart(denials, "{:,}".format),
            "denials_total": sum(each.denials for each in periods),
        }
    return render(request, "catalogs/overview.html", context)


sections = [Link("Overview", "overview", "gauge", 10)]
