"""Schedules and triggers: their lists, their forms, and the piece that a table's Maintenance tab shows."""

import functools
import shlex
import zoneinfo
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.records.jobs.models import Schedule, Trigger
from lancegate.services.automation import job_rules, schedules, triggers
from lancegate.services.automation.job_rules import AnyRule, JobOrder, RuleView
from lancegate_console import fields, job_options, sending
from lancegate_console.formats import job_title
from lancegate_console.navigation import offers
from lancegate_console.pages import PAGE_SIZE, confirm, editing, form_page, page, route, submitted
from lancegate_console.screens.automation.jobs import jobs_context, kind_choices
from lancegate_console.table_names import TableName

ACTS_AS_YOU = "Its jobs run with your rights, which are checked each time."
_OPTION = "option-"
_MAIN_OPTIONS = ("column", "type", "older_than_days", "retain_last", "target_rows_per_fragment")


@functools.cache
def _time_zones() -> list[tuple[str, str]]:
    return [(name, name) for name in sorted(zoneinfo.available_timezones() | {"UTC"})]


class RuleForm(forms.Form):
    """It has a field for each option of every kind of job. The page's script shows those of the chosen kind."""

    name = forms.CharField()
    table = TableName()
    branch = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "main"}))
    kind = forms.ChoiceField(label="Job", choices=lambda: kind_choices(job_rules.usable_kinds()))
    enabled = forms.BooleanField(required=False, initial=True)

    def __init__(self, data: Any, initial: dict[str, Any]) -> None:
        self.saved = {name: value for name, value in initial.get("options", {}).items() if name != "branch"}
        super().__init__(data, initial=initial | {_OPTION + name: value for name, value in self.saved.items()})
        self.kinds_of: dict[str, list[str]] = {}
        for kind in job_rules.usable_kinds():
            for name, option in job_options.options_of(kind).items():
                if name not in ("branch", "replaces"):
                    self.kinds_of.setdefault(name, []).append(kind)
                    field = job_options.field_for(name, option, self.saved.get(name))
                    field.widget.attrs["data-for-kinds"] = " ".join(self.kinds_of[name])
                    self.fields[_OPTION + name] = field if name in _MAIN_OPTIONS else fields.folded(field)
        main = [_OPTION + name for name in _MAIN_OPTIONS]
        self.order_fields(["name", "table", "branch", "kind", *main, "cron", "time_zone"])

    def clean(self) -> dict[str, Any]:
        """Saved options that the user did not change are kept exactly as written, even those that no field can show."""
        given = self.cleaned_data
        kind = given.pop("kind", "")
        is_same_kind = kind == self.initial["kind"]
        options = dict(self.saved) if is_same_kind else {}
        for name, kinds in self.kinds_of.items():
            value = given.pop(_OPTION + name, None)
            if kind not in kinds:
                self.errors.pop(_OPTION + name, None)
            elif not is_same_kind or _OPTION + name in self.changed_data:
                options.pop(name, None)
                options |= {name: value} if job_options.is_given(value) else {}
        options |= {"branch": branch} if (branch := given.pop("branch", "")) else {}
        job = JobOrder(kind, given.pop("table", None), options)
        return given | {"job": job}


class ScheduleForm(RuleForm):
    cron = fields.Code(
        label="When",
        initial="30 3 * * *",
        help_text="As in cron: minute, hour, day of month, month, day of week. 30 3 * * * is 03:30 each day.",
    )
    time_zone = forms.ChoiceField(choices=_time_zones, initial="UTC")


@route("jobs/schedules", "schedules", model=Schedule)
@page("jobs/triggers", "triggers", model=Trigger)
def listing(request: HttpRequest, caller: Caller, model: type[AnyRule]) -> HttpResponse:
    found = job_rules.list_rules(caller, model, after=request.GET.get("after", ""), limit=PAGE_SIZE)
    return render(request, f"automation/{model.__name__.lower()}s.html", jobs_context(caller) | {"page": found})


@page("jobs/rules", "table-rules")
def of_table(request: HttpRequest, caller: Caller) -> HttpResponse:
    ref = TableRef.parse(request.GET.get("table", ""))
    context = {
        "ref": ref,
        "hide_table": True,
        "branch": request.GET.get("branch", ""),
        "may_add": offers(caller, Action.MAINTAIN, ref),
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


@route("jobs/new-schedule", "schedule-new")
@page("jobs/schedules/<name>", "schedule")
def edit_schedule(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        saved = schedules.change_schedule(caller, **given) if name else schedules.create_schedule(caller, **given)
        messages.success(request, f"Saved the schedule {saved.rule}.")

    form = _form(request, ScheduleForm, job_rules.get(caller, Schedule, name) if name else None)
    return form_page(request, form, save, **_form_context(form, "schedule", name))


@route("jobs/new-trigger", "trigger-new")
@page("jobs/triggers/<name>", "trigger")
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
        context |= {**_how_to_call(request, found, "$TRIGGER_SECRET"), "renew": reverse("trigger-secret", args=[name])}
    return form_page(request, form, save, template="automation/hook_form.html", **context)


def _how_to_call(request: HttpRequest, found: RuleView[Trigger], secret: str) -> dict[str, str]:
    address = request.build_absolute_uri(reverse("hook", args=[found.rule.id]))
    return {"address": address, "curl": f'curl -X POST -H "Authorization: Bearer {secret}" {shlex.quote(address)}'}


def _show_secret(request: HttpRequest, found: RuleView[Trigger], secret: str) -> HttpResponse:
    context = {"title": f"Trigger {found.rule}", **_how_to_call(request, found, secret), "back": reverse("triggers")}
    return render(request, "automation/secret.html", context | {"section": "Jobs", "secret": secret})


@page("jobs/triggers/<name>/secret", "trigger-secret")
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


@route("jobs/schedules/<name>/delete", "schedule-delete", model=Schedule)
@page("jobs/triggers/<name>/delete", "trigger-delete", model=Trigger)
def delete(request: HttpRequest, caller: Caller, name: str, model: type[AnyRule]) -> HttpResponse:
    found = job_rules.get(caller, model, name)
    job, noun = found.job, model.__name__.lower()
    sending.shows_row(found.rule)
    return confirm(
        request,
        title=f"Delete the {noun} {name}?",
        consequence=f"It no longer queues “{job_title(job)}” for {job.table}. Those that it has queued go on.",
        back=reverse(f"{noun}s"),
        action=functools.partial(job_rules.delete, caller, model, name),
    )
