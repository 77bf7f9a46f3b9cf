"""Computed columns: their definitions and freshness, their failed rows, and making a text searchable by meaning."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path
from lancegate.core.arrow.columns import is_text, plain_type
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.model_specs import EMBED, ONNX
from lancegate.core.paging import take_page
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import freshness
from lancegate.door.derived.declaring import NewColumn
from lancegate.door.reads import search_targets
from lancegate.services.automation import jobs
from lancegate.services.derived import backfills, computed_columns, models
from lancegate_console import fields
from lancegate_console.pages import PAGE_SIZE, form_page, page, post, submitted, valid_query
from lancegate_console.table_pages import controls, latest_address, open_for_reading, open_to_alter, render_tab

_DEFAULT = "default"


class ComputedForm(forms.Form):
    name = forms.CharField()
    expression = fields.Code(help_text="Over one row, such as price * 2, extract_text(file) or embed('model', body).")


class SearchableForm(forms.Form):
    column = forms.ChoiceField(label="Text column")
    model = forms.ChoiceField()
    name = forms.CharField(label="New column for the vectors")
    index = forms.BooleanField(required=False, label="Also build a full-text index, so that exact words count too")


class PlaceForm(forms.Form):
    column = forms.CharField(strip=False)
    after = forms.IntegerField(required=False, min_value=0, max_value=2**62)


def embeddable_columns(table: OpenTable) -> list[str]:
    """The text columns that the caller can make searchable by meaning."""
    may = decisions.may(table.caller, Action.USE_MODEL) and controls(table)["alter"]
    return [field.name for field in table.schema if may and is_text(plain_type(field.type))]


@page("tables/<name>/schema/computed", "computed-states")
def states(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    """The part of the Schema tab that loads afterwards, and again while a job runs."""
    table = open_for_reading(request, caller, name, "computed columns")
    queued = (
        job for state in ("running", "queued") for job in jobs.list_jobs(caller, table=table.ref, state=state).items
    )
    context = {
        "table": table,
        "may": controls(table),
        "columns": [
            freshness.status(table, each, freshness.GLANCE_SECONDS) for each in freshness.visible_columns(table)
        ],
        "job": next((job for job in queued if job.kind in (backfills.BACKFILL, backfills.RECOMPUTE)), None),
    }
    return render(request, "derived/computed.html", context)


@page("tables/<name>/schema/computed/failures", "computed-failures")
def failures(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table, asked = open_for_reading(request, caller, name, "failed rows"), valid_query(PlaceForm(request.GET))
    found = freshness.failures(table, asked["column"], PAGE_SIZE + 1, -1 if asked["after"] is None else asked["after"])
    context = {"column": asked["column"], "page": take_page(found, PAGE_SIZE, lambda each: each.address)}
    return render_tab(request, table, "Schema", "derived/failures.html", context)


@page("tables/<name>/schema/computed/add", "computed-new")
def add(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        computed_columns.add(table, [NewColumn(**given)])

    (table, back), form = open_to_alter(request, caller, name), ComputedForm(submitted(request))
    intro = "A job fills the rows that are there, and every write keeps the column true."
    title = f"New computed column in {table.ref.name}"
    return form_page(
        request, form, save, back=back, section="Catalog", title=title, intro=intro, button="Add the column"
    )


@page("tables/<name>/schema/computed/change", "computed-change")
def change(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        computed_columns.set_expression(table, field.name, given["expression"])

    table, back = open_to_alter(request, caller, name)
    if (declaration := computed.declaration_of(field := table.field(request.GET.get("column", "")))) is None:
        raise InvalidInput(f"{field.name!r} is not a computed column.")
    form = ComputedForm(submitted(request), initial={"expression": declaration.expression})
    del form.fields["name"]
    intro = "A job computes every row anew, beside the old values. Those serve until it is done, so search goes on."
    title = f"Change how {field.name} is computed"
    return form_page(request, form, save, back=back, section="Catalog", title=title, intro=intro, button="Compute anew")


@post("tables/<name>/schema/computed/fill", "computed-fill")
def fill(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = open_for_reading(request, caller, name, "computed columns")
    options = {"column": request.POST.get("column", "")} | computed_columns.on_branch(table)
    jobs.submit(caller, backfills.BACKFILL, table.ref, options, coalesce=True)
    return redirect(latest_address(table, "table-schema"))


def _model_choices(caller: Caller) -> dict[str, str]:
    known = models.list_models(caller)
    choices = {
        each.name: f"{each.name}: {'runs on this server' if each.kind == ONNX else 'the text is sent to its endpoint'}"
        for each in known
        if each.task == EMBED
    }
    if not choices and models.may_manage(caller):
        choices[_DEFAULT] = f"Download {settings.DEFAULT_MODEL}, and run it on this server"
    return choices


@page("tables/<name>/schema/searchable", "make-searchable")
def make_searchable(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        column = join_path([given["column"]])
        if all(each.name != given["model"] for each in models.list_models(caller)):
            models.add(caller, given["model"], ONNX)
        computed_columns.make_searchable(table, given["column"], given["model"], given["name"])
        if given.get("index") and column not in search_targets.text_columns(table):
            options = {"column": column, "type": "inverted", "with_position": True}
            jobs.submit(caller, "index", table.ref, options | computed_columns.on_branch(table))
        messages.success(request, f"{given['column']} can be searched by meaning as its rows are filled.")

    table, back = open_to_alter(request, caller, name)
    column = request.GET.get("column")
    free = "meaning" if "meaning" not in table.schema.names else f"{column or 'other'}_meaning"
    form = SearchableForm(submitted(request), initial={"column": column, "name": free, "index": True})
    choices: Any = form.fields
    choices["column"].choices = {each: each for each in embeddable_columns(table)}
    choices["model"].choices = _model_choices(caller)
    if not choices["model"].choices:
        choices["model"].help_text = "There is none yet. An administrator adds one on the Models page."
    if not controls(table)["maintain"]:
        del form.fields["index"]
    intro = "Each row gets a vector of its text. A job fills the rows that are there, and every write keeps them true."
    title, button = f"Make {table.ref.name} searchable by meaning", "Make searchable"
    return form_page(
        request, form, save, is_draft=True, back=back, section="Catalog", title=title, intro=intro, button=button
    )
