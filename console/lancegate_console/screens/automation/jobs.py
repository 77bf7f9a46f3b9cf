"""The list of jobs, one job, and the pieces of both that poll."""

import json
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django_htmx.http import HttpResponseClientRefresh

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.records.jobs.models import State
from lancegate.services.automation import jobs
from lancegate.services.automation.kinds import all_kinds
from lancegate.services.automation.titles import title_of
from lancegate_console import formats, job_options, table_names
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, attempt, is_fragment, page, post


def kind_choices(kinds: Iterable[str]) -> list[tuple[str, str]]:
    return sorted(((kind, title_of(kind)) for kind in kinds), key=itemgetter(1))


class JobsForm(forms.Form):
    table = forms.CharField(required=False, widget=table_names.table_input())
    kind = forms.ChoiceField(required=False, choices=lambda: [("", "Any"), *kind_choices(all_kinds())])
    state = forms.ChoiceField(required=False, choices=[("", "Any"), *State.choices])
    user = forms.CharField(required=False)

    def clean_table(self) -> TableRef | None:
        return TableRef.parse(name) if (name := table_names.in_full(self, "table")) else None


def jobs_context(caller: Caller) -> dict[str, Any]:
    """For the templates that extend ``automation/frame.html``."""
    return {"section": "Jobs", "manages_webhooks": decisions.may(caller, Action.MANAGE_CATALOGS)}


@page("jobs", "jobs")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    def show(asked: dict[str, Any]) -> HttpResponse:
        found = jobs.list_jobs(caller, **asked, after=request.GET.get("after", ""), limit=PAGE_SIZE)
        return render(request, "automation/list.html", context | {"page": found, "is_filtered": any(asked.values())})

    form = JobsForm(request.GET)
    context = jobs_context(caller) | {"form": form}
    return attempt(form, show) or render(request, "automation/list.html", context)


@page("jobs/<uuid:job_id>", "job")
def one(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    job = jobs.get(caller, job_id)
    context = {
        "section": "Jobs",
        "job": job,
        "lines": jobs.read_log(caller, job_id) if job.shows_details else None,
        "partitions": jobs.list_partitions(caller, job_id) if job.partitions else None,
        "shows_workers": jobs.is_admin(caller),
        "options": _facts(job.options, job_options.LABELS),
        "result": _facts(job.result, {}),
    }
    return render(request, "automation/job.html", context)


def _facts(values: dict[str, Any] | None, labels: Mapping[str, str]) -> list[tuple[str, str]]:
    return [
        (labels.get(name) or name.replace("_", " ").capitalize(), _in_words(name, value))
        for name, value in (values or {}).items()
        if job_options.is_given(value) and not name.startswith("sealed_")
    ]


def _in_words(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, int) and "bytes" in name.split("_"):
        return formats.size(value)
    if any(isinstance(each, dict) for each in (value if isinstance(value, list) else [value])):
        return json.dumps(value, indent=2, ensure_ascii=False)
    return formats.plain(value)


@page("jobs/<uuid:job_id>/progress", "job-progress")
def progress(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    job, reload = jobs.get(caller, job_id), "reload" in request.GET
    if reload and not job.is_active:
        return HttpResponseClientRefresh()
    return render(request, "automation/progress.html", {"job": job, "reload": reload})


@page("jobs/<uuid:job_id>/row", "job-row")
def row(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    context = {"job": jobs.get(caller, job_id), "hide_table": "hide_table" in request.GET}
    return render(request, "automation/row.html", context)


@post("jobs/<uuid:job_id>/cancel", "job-cancel")
def cancel(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    try:
        jobs.cancel(caller, job_id)
    except Conflict as error:
        messages.warning(request, error.message)
        return HttpResponseClientRefresh() if is_fragment(request) else redirect("job", job_id)
    return HttpResponse(status=204) if is_fragment(request) else redirect("job", job_id)


@post("jobs/<uuid:job_id>/retry", "job-retry")
def retry(request: HttpRequest, caller: Caller, job_id: UUID) -> HttpResponse:
    return redirect("job", jobs.retry(caller, job_id).id)


sections = [Link("Jobs", "jobs", "activity", 40)]
