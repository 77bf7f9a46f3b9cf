"""Views: their definitions, how fresh they are, and making, refreshing and dropping them."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.guards import State
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.derived import view_freshness, views
from lancegate.records.views import registry
from lancegate.services.automation import jobs
from lancegate.services.derived import view_jobs, view_requests
from lancegate_console import fields, sending
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, confirm, form_page, page, post, submitted

SECTION = "Views"


class ViewForm(forms.Form):
    name = forms.CharField(help_text="Such as recent_orders, or lance.sales.recent_orders.")
    kind = forms.ChoiceField(
        choices={
            "plain": "Plain: runs its query each time, with its reader's rights",
            "materialized": "Materialized: keeps its rows in a table, which can be indexed and searched",
        }
    )
    query = fields.Code(rows=8, help_text="A SELECT. Short names are looked up in the view's namespace.")
    auto_refresh = forms.BooleanField(required=False, label="Refresh by itself, as me, when a source changes")
    interval_seconds = forms.FloatField(required=False, label="Least seconds between two refreshes", min_value=0.1)


def _keeping(form: ViewForm, *names: str) -> ViewForm:
    form.fields = {name: form.fields[name] for name in names}
    return form


@page("views", "views")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = view_freshness.list_views(caller, None, after=request.GET.get("after", ""), limit=PAGE_SIZE)
    return render(request, "derived/views.html", {"title": SECTION, "section": SECTION, "page": found})


@page("views/<name>", "view")
def one(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    view = view_freshness.describe(caller, TableRef.parse(name))
    latest = jobs.list_jobs(caller, table=view.ref, kind=view_jobs.KIND, limit=1).items if view.is_materialized else []
    context = {
        "title": view.ref.name,
        "section": SECTION,
        "view": view,
        "select": f"SELECT * FROM {registry.sql_name(view.ref)} LIMIT 100",
        "sources": [(each, registry.plain(TableRef.parse(each))) for each in view.sources],
        "job": next((each for each in latest if each.is_active), None),
        "may_refresh": view_freshness.may_refresh(caller, view.ref),
        "may_drop": decisions.may(caller, Action.DROP_TABLE, view.ref, unrestricted=True),
    }
    return render(request, "derived/view.html", context)


def _by_field(error: InvalidInput) -> InvalidInput:
    field = "query" if error.field in (None, "sql") else error.field
    return InvalidInput(error.message, field=field)


@page("new-view", "view-new")
def create(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        ref = TableRef.parse(given["name"])
        try:
            job_id = view_requests.create(caller, ref, given["query"], materialized=given["kind"] == "materialized")
        except InvalidInput as error:
            raise _by_field(error) from error
        if job_id is not None and (failure := (job := jobs.wait(caller, job_id, 5)).failure):
            raise InvalidInput(failure.message, field="query")
        # If the job fails the view is dropped, and only the job's page says why.
        if job_id is not None and job.is_active:
            return redirect("job", job_id)
        messages.success(request, f"Made the view {ref}.")
        return redirect("view", ref)

    form = _keeping(ViewForm(submitted(request), initial={"query": request.GET.get("sql")}), "name", "kind", "query")
    back = reverse("views")
    return form_page(request, form, save, is_draft=True, title="New view", section=SECTION, back=back, button="Create")


@page("views/<name>/edit", "view-edit")
def edit(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        target, options, query = view.ref.renamed(given["name"]), {}, None
        # Saving with no changes makes the caller the user as whom the view refreshes.
        if view.is_materialized and form.changed_data != ["name"]:
            options["auto_refresh_enabled"] = given["auto_refresh"]
            options["auto_refresh_interval_seconds"] = given["interval_seconds"]
        elif not view.is_materialized and given["query"].splitlines() != str(view.query).splitlines():
            query = given["query"]
        try:
            view_requests.change(caller, view.ref, target, options, query, view.place)
        except InvalidInput as error:
            raise _by_field(error) from error
        messages.success(request, f"Saved the view {target}.")
        return redirect("view", target)

    view = view_freshness.describe(caller, TableRef.parse(name))
    sending.shows(State("view", str(view.created_at)))
    names = ("auto_refresh", "interval_seconds") if view.is_materialized else ("query",)
    initial = {"name": str(view.ref)} | {each: getattr(view, each) for each in names}
    form = _keeping(ViewForm(submitted(request), initial=initial), "name", *names)
    if "query" in form.fields:
        form.fields["query"].help_text = f"A SELECT. Short names are looked up in {view.place}."
    back = reverse("view", args=[name])
    return form_page(request, form, save, title=f"View {view.ref.name}", section=SECTION, back=back)


@post("views/<name>/refresh", "view-refresh")
def refresh(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    view_jobs.submit(caller, TableRef.parse(name))
    return redirect("view", name)


@page("views/<name>/drop", "view-drop")
def drop(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    view = view_freshness.describe(caller, TableRef.parse(name))
    if view.is_materialized:
        return redirect("table-drop", view.ref)
    sending.shows(State("view", str(view.created_at)))
    return confirm(
        request,
        title=f"Drop the view {view.ref}?",
        consequence="Queries that name it will get an error. No table is changed, and UNDROP VIEW brings it back.",
        back=reverse("views"),
        action=partial(views.drop_plain, caller, view.ref),
        button="Drop",
    )


sections = [Link(SECTION, "views", "glasses", 32)]
