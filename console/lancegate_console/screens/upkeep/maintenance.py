"""A table's health, the jobs that restore it, and autopilot."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import TableUnreadable
from lancegate.core.guards import State
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable
from lancegate.door.erasure import reach
from lancegate.door.upkeep import health, repair, vacuum
from lancegate.services.automation import jobs
from lancegate.services.upkeep import autopilot, checkups, policies
from lancegate_console import sending
from lancegate_console.navigation import Link
from lancegate_console.pages import attempt, confirm, form_page, page, post, submitted
from lancegate_console.screens.catalogs.browse import address_of
from lancegate_console.screens.upkeep import upkeep_pages
from lancegate_console.table_pages import asked_at, latest_address, render_tab

KINDS = ("optimize", "vacuum", "refresh_indexes", "index", "checkpoint", "repair", "erase")
RUNS_SHOWN = 10
SIZE_LABELS = ("Under 10", "10 to 100", "100 to 1k", "1k to 10k", "10k to 100k", "100k to 1M", "1M or more")


def _optional(shape: type[forms.IntegerField], label: str, default: str) -> forms.Field:
    return shape(required=False, label=label, widget=forms.NumberInput({"placeholder": default}))


class OptimizeForm(forms.Form):
    prefix = "optimize"
    target_rows_per_fragment = _optional(forms.IntegerField, "Rows per fragment", "1048576")
    min_input_files = _optional(forms.IntegerField, "Smallest group", "1")
    window_hours = _optional(forms.FloatField, "Only the last hours", "All")
    window_cooldown_minutes = _optional(forms.FloatField, "But not the last minutes", "0")
    defer_index_remap = forms.BooleanField(required=False, label="Do not rewrite indexes now")


class VacuumForm(forms.Form):
    prefix = "vacuum"
    older_than_days = forms.FloatField(min_value=0, max_value=36_500, label="Keep versions for days")
    retain_last = forms.IntegerField(min_value=1, label="Keep at least the newest")
    grace_minutes = forms.FloatField(
        min_value=0, max_value=36_500 * 24 * 60, label="Minutes to keep a replaced version"
    )


class AutopilotForm(forms.Form):
    enabled = forms.BooleanField(required=False, label="Run upkeep unattended")
    all_tables = forms.BooleanField(required=False, label="Also for tables that only other programs write")
    optimize = forms.BooleanField(required=False, label="Optimize")
    small_fragments = forms.IntegerField(label="When it would save this many fragments")
    deleted_percent = forms.FloatField(label="Or at this percentage of deleted rows")
    target_rows_per_fragment = _optional(forms.IntegerField, "Rows per fragment", "1048576")
    refresh_indexes = forms.BooleanField(required=False, label="Refresh indexes")
    unindexed_rows = forms.IntegerField(label="When an index lacks this many rows")
    unindexed_percent = forms.FloatField(label="Or this percentage of the rows")
    vacuum = forms.BooleanField(required=False, label="Vacuum, which deletes history for good")
    old_versions = forms.IntegerField(label="When this many versions can go")
    reclaimable_bytes = forms.IntegerField(label="Or this many bytes")
    older_than_days = forms.FloatField(label="Keep versions for days")
    retain_last = forms.IntegerField(label="Keep at least the newest")
    grace_minutes = forms.FloatField(label="Minutes to keep a replaced version")


def _given(form: forms.Form) -> dict[str, Any]:
    return {name: value for name, value in form.cleaned_data.items() if value is not None and value is not False}


@page("tables/<name>/maintenance", "table-maintenance")
def maintenance(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def run(kind: str, form: forms.Form, _: object) -> HttpResponse:
        options = _given(form) | ({"dry_run": True} if "dry_run" in request.POST else {})
        typed = {each.html_name: each.data or "" for each in form}  # the page that follows shows them again
        if kind == "vacuum" and "dry_run" not in request.POST:
            outcome, listed = vacuum.explain(target, vacuum.Retention(**options)), request.POST.get("listed")
            has_changed = listed not in (None, outcome["versions"])
            if "only_listed" not in request.POST and (has_changed or "confirmed" not in request.POST):
                context = {"form": form, "outcome": outcome, "earlier": listed, "has_changed": has_changed}
                context["back"] = latest_address(target, "table-maintenance", **typed)
                return render_tab(request, table, "Maintenance", "upkeep/vacuum.html", context)
            options["versions"] = request.POST.get("only_listed", outcome["versions"])
        return _follow(target, upkeep_pages.queue(target, kind, options), **typed)

    table = upkeep_pages.inspected(request, caller, name, "health")
    back = latest_address(table, "table-maintenance")
    if asked_at(request).is_pinned:
        return redirect(back)
    policy = policies.of_table(table) if health.may_see(caller, table.ref) else policies.Policy()
    posted = request.POST.get("kind")
    offered: dict[str, forms.Form] = {
        kind: shape(
            request.POST if posted == kind else None, initial=policy.options_for(kind) | _carried(request, shape)
        )
        for kind, shape in (("optimize", OptimizeForm), ("vacuum", VacuumForm))
    }
    if posted in offered:
        target = upkeep_pages.maintained(request, caller, name, posted, unrestricted=posted == "vacuum")
        if response := attempt(offered[posted], partial(run, posted, offered[posted]), is_draft=True):
            return response
    return render_tab(request, table, "Maintenance", "upkeep/maintenance.html", offered | _state(request, table))


def _carried(request: HttpRequest, shape: type[forms.Form]) -> dict[str, Any]:
    return {each.name: each.data for each in shape(request.GET) if each.html_name in request.GET}


def _follow(table: OpenTable, job: jobs.JobView, **typed: object) -> HttpResponse:
    return redirect(latest_address(table, "table-maintenance", job=job.id, **typed))


def _state(request: HttpRequest, table: OpenTable) -> dict[str, Any]:
    caller, runs = table.caller, upkeep_pages.runs_of(table, KINDS)
    if not decisions.may(caller, Action.MAINTAIN, table.ref):
        health.expect_visible(table)
    state: dict[str, Any] = {
        "running": [job for job in reversed(runs) if job.is_active],
        "followed": next((job for job in runs if str(job.id) == request.GET.get("job") and not job.is_active), None),
        "runs": [job for job in runs if not job.is_active][:RUNS_SHOWN],
        "is_unrestricted": decisions.may(caller, Action.MAINTAIN, table.ref, unrestricted=True),
        "may_erase": reach.may_erase(caller, table.ref),
        "manages": decisions.may(caller, Action.MANAGE_CATALOGS),
    }
    if not health.may_see(caller, table.ref):
        return state
    checkup = checkups.check_up(table)
    sizes = list(zip(SIZE_LABELS, checkup.measures.fragment_sizes, strict=True))
    return state | vars(checkup) | {"sizes": sizes, "steps": autopilot.steps(table.id)}


@post("tables/<name>/maintenance/fix", "table-fix")
def fix(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    """The options come from the finding as it is now, never from the page."""
    table = upkeep_pages.maintained(request, caller, name, "fix a finding")
    wanted = request.POST.get("finding"), request.POST.get("fix")
    for finding in checkups.check_up(table).findings:
        if finding.fix and (finding.kind, finding.fix.mark) == wanted:
            return _follow(table, jobs.submit(caller, finding.fix.kind, table.ref, finding.fix.options, coalesce=True))
    messages.info(request, "That finding has changed or gone, so nothing was done. This is how the table is now.")
    return redirect(latest_address(table, "table-maintenance"))


@page("tables/<name>/repair", "table-repair")
def repair_table(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref = TableRef.parse(name)
    context: dict[str, Any] = {"ref": ref, "section": "Catalog"}
    try:
        context["plan"] = repair.explain(caller, ref)
    except TableUnreadable as error:
        context["problem"] = error.message
    else:
        sending.shows(State("damage", context["plan"]))
        context["objection"] = sending.current().objection()
        if request.method == "POST" and not context["objection"]:
            options = {"version": context["plan"]["version"]} if context["plan"]["files"] else {}
            return redirect("job", jobs.submit(caller, "repair", ref, options, coalesce=True).id)
    return render(request, "upkeep/repair.html", context)


def _edit_policy(request: HttpRequest, policy: policies.Policy, save: Any, **context: Any) -> HttpResponse:
    def saved(given: dict[str, Any]) -> None:
        messages.success(request, f"Autopilot is {'on' if save(given).enabled else 'off'}.")

    sending.shows(policy.state)
    form = AutopilotForm(submitted(request), initial=vars(policy))
    if not context.pop("is_for_catalog", False):
        del form.fields["all_tables"]
    return form_page(request, form, saved, template="upkeep/autopilot.html", section="Catalog", **context)


@page("tables/<name>/autopilot", "table-autopilot")
def table_autopilot(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = upkeep_pages.inspected(request, caller, name, "autopilot")
    policy = policies.of_table(table)
    reset = {"label": "Follow the catalog", "url": reverse("table-autopilot-reset", args=[table.ref])}
    return _edit_policy(
        request,
        policy,
        partial(policies.change_for_table, caller, table.ref),
        title=f"Autopilot for {table.ref}",
        intro="These replace the catalog's settings. The thresholds decide the findings even while autopilot is off.",
        back=reverse("table-maintenance", args=[table.ref]),
        remove=policy.source == "table" and reset,
    )


@page("tables/<name>/autopilot/reset", "table-autopilot-reset")
def reset_autopilot(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = upkeep_pages.inspected(request, caller, name, "autopilot")
    sending.shows(policies.of_table(table).state)
    inherited = policies.in_force(None, table.ref.catalog)
    return confirm(
        request,
        title=f"Let {table.ref} follow its catalog?",
        consequence=f"Its own settings are forgotten. Autopilot is {'on' if inherited.enabled else 'off'} "
        f"for the catalog, which keeps versions for {inherited.older_than_days:g} days.",
        button="Follow the catalog",
        back=reverse("table-maintenance", args=[table.ref]),
        action=partial(policies.reset_for_table, caller, table.ref),
    )


@page("catalog/<name>/autopilot", "catalog-autopilot")
def catalog_autopilot(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return _edit_policy(
        request,
        policies.of_catalog(caller, name),
        partial(policies.change_for_catalog, caller, name),
        title=f"Autopilot for the catalog {name}",
        intro="These hold for each of its tables that has no settings of its own.",
        back=address_of(NamespaceRef(name)),
        is_for_catalog=True,
    )


tabs = [Link("Maintenance", "table-maintenance", "wrench", 60, Action.MAINTAIN)]
