"""The audit log."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from lancegate.api.downloads import download
from lancegate.audit.models import Outcome
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door import decisions
from lancegate.services import audit_trail
from lancegate_console.navigation import Link
from lancegate_console.pages import asked_page, attempt, page, valid_query


class AuditForm(forms.Form):
    user = forms.CharField(required=False)
    table = forms.CharField(required=False)
    action = forms.CharField(required=False, widget=forms.TextInput({"list": "actions"}))
    outcome = forms.ChoiceField(required=False, choices=[("", "Any"), *Outcome.choices])
    since = forms.DateTimeField(required=False, label="From (UTC)", widget=forms.TextInput({"type": "datetime-local"}))
    until = forms.DateTimeField(required=False, label="Until (UTC)", widget=forms.TextInput({"type": "datetime-local"}))


@page
def audit(request: HttpRequest, caller: Caller) -> HttpResponse:
    def show(asked: dict[str, Any]) -> HttpResponse:
        found = asked_page(request, audit_trail.search(caller, **asked))
        return render(request, "audit.html", context | {"page": found})

    decisions.require_to_look(caller, Action.READ_AUDIT, "")
    form = AuditForm(request.GET)
    context = {"form": form, "actions": list(Action)}
    return attempt(form, show) or render(request, "audit.html", context)


@page
def export(request: HttpRequest, caller: Caller) -> Any:
    return download(audit_trail.export(caller, "csv", **valid_query(AuditForm(request.GET))))


sections = [Link("Audit", "audit", "scroll-text", 70, Action.READ_AUDIT)]
urlpatterns = [path("audit", audit, name="audit"), path("audit/export", export, name="audit-export")]
