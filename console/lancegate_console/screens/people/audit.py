"""The audit log."""

import json
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.entrances.api.downloads import download
from lancegate.records.audit.models import AuditEvent, Outcome, Result
from lancegate.services.people import audit_trail
from lancegate_console import table_names
from lancegate_console.fields import folded
from lancegate_console.navigation import Link
from lancegate_console.pages import address_with, asked_page, attempt, page


class AuditForm(forms.Form):
    user = forms.CharField(required=False)
    table = forms.CharField(required=False, widget=table_names.table_input())
    action = forms.CharField(required=False, widget=forms.TextInput({"list": "actions"}))
    outcome = forms.ChoiceField(required=False, choices=[("", "Any"), *Outcome.choices])
    result = folded(forms.ChoiceField(required=False, choices=[("", "Any"), *Result.choices]))
    key_column = folded(forms.CharField(required=False, label="Blob's key column"))
    key_value = folded(forms.CharField(required=False, strip=False, label="Blob's key"))
    key = folded(forms.UUIDField(required=False, label="API key's id"))
    key_version = forms.IntegerField(required=False, min_value=0, max_value=2**63 - 1, widget=forms.HiddenInput)
    key_branch = forms.CharField(required=False, widget=forms.HiddenInput)
    since = forms.DateTimeField(required=False, label="From (UTC)", widget=forms.TextInput({"type": "datetime-local"}))
    until = forms.DateTimeField(required=False, label="Until (UTC)", widget=forms.TextInput({"type": "datetime-local"}))

    def clean_table(self) -> str:
        return table_names.in_full(self, "table")


def _differences(event: AuditEvent) -> list[tuple[str, str, str]]:
    """Each field that a change touched, with what it was and what it became."""

    def shown(value: object) -> str:
        return "" if value is None else json.dumps(value, ensure_ascii=False)

    before, after = event.before or {}, event.after or {}
    return [
        (name, shown(before.get(name)), shown(after.get(name)))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


@page("audit", "audit")
def audit(request: HttpRequest, caller: Caller) -> HttpResponse:
    def show(asked: dict[str, Any]) -> HttpResponse:
        found = asked_page(request, audit_trail.search(caller, **asked))
        records = [(event, _differences(event)) for event in found.items]
        return render(request, "people/audit.html", context | {"page": found, "records": records})

    decisions.require_to_look(caller, Action.READ_AUDIT, "")
    form = AuditForm(request.GET)
    context = {"form": form, "actions": list(Action)}
    return attempt(form, show) or render(request, "people/audit.html", context)


@page("audit/export", "audit-export")
def export(request: HttpRequest, caller: Caller) -> Any:
    if not (form := AuditForm(request.GET)).is_valid():  # the log's page shows the mistake beside its field
        return redirect(address_with(request, reverse("audit")))
    return download(audit_trail.export(caller, "csv", **form.cleaned_data))


sections = [Link("Audit", "audit", "scroll-text", 70, Action.READ_AUDIT)]
