"""Schedules and triggers: their lists, their forms, and the piece that a table's Maintenance tab shows."""

import functools
import zoneinfo
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.records.jobs.models import Schedule, Trigger
from lancegate.services.automation import job_rules, schedules, triggers
from lancegate.services.automation.job_rules import AnyRule, JobOrder, RuleView
from lancegate_console import fields, sending
from lancegate_console.pages import PAGE_SIZE, attempt, confirm, editing, page, submitted
from lancegate_console.screens.automation.jobs import TableName, jobs_context

ACTS_AS_YOU = "Its jobs run with your rights, which are checked each time."


@functools.cache
def _time_zones() -> list[tuple[str, str]]:
    return [(name, name) for name in sorted(zoneinfo.available_timezones() | {"UTC"})]


class RuleForm(forms.Form):
    name = forms.CharField()
    table = TableName(help_text="Such as lance.public.docs")
    branch = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "main"}))
    kind = forms.ChoiceField(label="Job", choices=lambda: [(name, name) for name in job_rules.usable_kinds()])
    options = fields.JsonObject(required=False, help_text='As JSON, such as {"retain_last": 10} for a vacuum.')
    enabled = forms.BooleanField(required=False, initial=True)

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        options = given.pop("options", {}) | ({"branch": branch} if (branch := given.pop("branch", "")) else {})
        job = JobOrder(given.pop("kind", ""), given.pop("table", None), options)
        return given | {"job": job}


class ScheduleForm(RuleForm):
    cron = forms.CharField(
        label="When",
        initial="30 3 * * *",
        widget=forms.TextInput({"class": "code", "spellcheck": "false"}),
        help_text="As in cron: minute, hour, day of month, month, day of week. 30 3 * * * is 03:30 each day.",
    )
    time_zone = forms.ChoiceField(choices=_time_zones, initial="UTC")

    field_order = ["name", "table", "branch", "kind", "options", "cron", "time_zone"]


def _list(request: HttpRequest, caller: Caller, model: type[AnyRule], template: str) -> HttpResponse:
    found = job_rules.list_rules(caller, model, after=request.GET.get("after", ""), limit=PAGE_SIZE)
    return render(request, template, jobs_context(caller) | {"page": found})


@page
def schedule_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    return _list(request, caller, Schedule, "automation/schedules.html")


@page
def trigger_list(request: HttpRequest, caller: Caller) -> HttpResponse:
    return _list(request, caller, Trigger, "automation/triggers.html")


@page
def of_table(request: HttpRequest, caller: Caller) -> HttpResponse:
    ref = TableRef.parse(request.GET.get("table", ""))
    context = {
        "ref": ref,
        "hide_table": True,
        "branch": request.GET.get("branch", ""),
        "may_add": decisions.may(caller, Action.MAINTAIN, ref),
        "schedules": job_rules.list_rules(caller, Schedule, table=ref).items,
        "triggers": job_rules.list_rules(caller, Trigger, table=ref).items,
    }
    return render(request, "automation/table_rules_loaded.html", context)


def _form(request: HttpRequest, shape: type[RuleForm], found: RuleView[Any] | None) -> RuleForm:
    initial: dict[str, Any] = {
        "table": request.GET.get("table"),
        "branch": request.GET.get("branch"),
        "kind": "optimize",
    }
    if found is not None:
        options = dict(sending.shows_row(found.rule).options)
        branch = options.pop("branch") if options.get("branch") else None
        initial = vars(found.rule) | {"table": str(found.job.table), "branch": branch, "options": options}
    return shape(submitted(request), initial=initial)


def _form_context(form: RuleForm, noun: str, name: str | None) -> dict[str, Any]:
    return editing(form, noun, name, section="Jobs", back=reverse(f"{noun}s")) | {"intro": ACTS_AS_YOU}


@page
def edit_schedule(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        saved = schedules.change_schedule(caller, **given) if name else schedules.create_schedule(caller, **given)
        messages.success(request, f"Saved the schedule {saved.rule}.")
        return redirect("schedules")

    form = _form(request, ScheduleForm, job_rules.get(caller, Schedule, name) if name else None)
    context = _form_context(form, "schedule", name)
    return attempt(form, save) or render(request, "form.html", context)


@page
def edit_trigger(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        if not name:
            return _show_secret(request, *triggers.create_trigger(caller, **given))
        messages.success(request, f"Saved the trigger {triggers.change_trigger(caller, **given).rule}.")
        return redirect("triggers")

    found = job_rules.get(caller, Trigger, name) if name else None
    form = _form(request, RuleForm, found)
    context = _form_context(form, "trigger", name)
    if found is not None:
        context |= {"address": _address(request, found), "renew": reverse("trigger-secret", args=[name])}
    return attempt(form, save) or render(request, "automation/hook_form.html", context)


def _address(request: HttpRequest, found: RuleView[Trigger]) -> str:
    return request.build_absolute_uri(reverse("hook", args=[found.rule.id]))


def _show_secret(request: HttpRequest, found: RuleView[Trigger], secret: str) -> HttpResponse:
    context = {"title": f"Trigger {found.rule}", "address": _address(request, found), "back": reverse("triggers")}
    return render(request, "automation/secret.html", context | {"section": "Jobs", "secret": secret})


@page
def renew_secret(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    sending.shows_row(job_rules.get(caller, Trigger, name).rule)
    return confirm(
        request,
        title=f"Replace the secret of {name}?",
        consequence="Senders that use the present secret are refused from then on.",
        button="Replace",
        back=reverse("trigger", args=[name]),
        action=lambda: _show_secret(request, *triggers.renew_secret(caller, name)),
    )


@page
def delete(request: HttpRequest, caller: Caller, name: str, model: type[AnyRule]) -> HttpResponse:
    found = job_rules.get(caller, model, name)
    job, noun = found.job, model.__name__.lower()
    sending.shows_row(found.rule)
    return confirm(
        request,
        title=f"Delete the {noun} {name}?",
        consequence=f"It queues no more {job.kind} jobs for {job.table}. Those that it has queued go on.",
        back=reverse(f"{noun}s"),
        action=functools.partial(job_rules.delete, caller, model, name),
    )


urlpatterns = [
    path("jobs/rules", of_table, name="table-rules"),
    path("jobs/schedules", schedule_list, name="schedules"),
    path("jobs/new-schedule", edit_schedule, name="schedule-new"),
    path("jobs/schedules/<name>", edit_schedule, name="schedule"),
    path("jobs/schedules/<name>/delete", delete, {"model": Schedule}, name="schedule-delete"),
    path("jobs/triggers", trigger_list, name="triggers"),
    path("jobs/new-trigger", edit_trigger, name="trigger-new"),
    path("jobs/triggers/<name>", edit_trigger, name="trigger"),
    path("jobs/triggers/<name>/secret", renew_secret, name="trigger-secret"),
    path("jobs/triggers/<name>/delete", delete, {"model": Trigger}, name="trigger-delete"),
]
