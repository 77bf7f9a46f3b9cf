"""Outbound webhooks and their delivery logs."""

from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.jobs.models import Delivery, Event, Webhook
from lancegate.services.automation import webhooks
from lancegate_console import fields, sending
from lancegate_console.pages import asked_page, confirm, editing, form_page, page, post, route, submitted
from lancegate_console.screens.automation.jobs import jobs_context
from lancegate_console.table_names import TableLines


class WebhookForm(forms.Form):
    name = forms.CharField()
    url = forms.CharField(label="URL", widget=forms.URLInput({"spellcheck": "false"}))
    events = fields.Choices(Event.values, initial=[Event.JOB_FAILED.value])
    tables = TableLines(initial=["*"], help_text="One on each line: lance.public.docs, lance.sales.* or *")
    enabled = forms.BooleanField(required=False, initial=True)


def _shown(caller: Caller, name: str) -> Webhook:
    return sending.shows_row(webhooks.get_webhook(caller, name))


@page("jobs/webhooks", "webhooks")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    counts = {state: Count("deliveries", filter=Q(deliveries__state=state)) for state in Delivery.Status.values}
    rows = webhooks.list_webhooks(caller).annotate(**counts)
    found = asked_page(request, rows)
    return render(request, "automation/webhooks.html", jobs_context(caller) | {"page": found})


@route("jobs/new-webhook", "webhook-new")
@page("jobs/webhooks/<name>", "webhook")
def edit(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        if not name:
            return _show_secret(request, *webhooks.create_webhook(caller, **given))
        messages.success(request, f"Saved the webhook {webhooks.change_webhook(caller, **given)}.")
        return redirect("webhooks")

    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "webhook form")
    form = WebhookForm(submitted(request), initial=vars(_shown(caller, name)) if name else None)
    context = editing(form, "webhook", name, section="Jobs", back=reverse("webhooks"))
    renew = name and reverse("webhook-secret", args=[name])
    return form_page(request, form, save, template="automation/hook_form.html", renew=renew, **context)


def _show_secret(request: HttpRequest, webhook: Webhook, secret: str) -> HttpResponse:
    context = {"section": "Jobs", "title": f"Webhook {webhook}", "secret": secret, "back": reverse("webhooks")}
    return render(request, "automation/secret.html", context)


@page("jobs/webhooks/<name>/secret", "webhook-secret")
def renew_secret(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return confirm(
        request,
        title=f"Replace the secret of {_shown(caller, name)}?",
        consequence="The receiver cannot verify deliveries until it has the new secret.",
        button="Replace",
        back=reverse("webhook", args=[name]),
        action=lambda: _show_secret(request, *webhooks.renew_secret(caller, name)),
    )


@page("jobs/webhooks/<name>/delete", "webhook-delete")
def delete(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return confirm(
        request,
        title=f"Delete the webhook {_shown(caller, name)}?",
        consequence="Its delivery log goes too, and pending deliveries are never sent.",
        back=reverse("webhooks"),
        action=partial(webhooks.delete_webhook, caller, name),
    )


@page("jobs/webhooks/<name>/deliveries", "webhook-deliveries")
def deliveries(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    rows = webhooks.list_deliveries(caller, name, request.GET.get("state"))
    context = {
        "section": "Jobs",
        "webhook": webhooks.get_webhook(caller, name),
        "page": asked_page(request, rows),
        "states": Delivery.Status.choices,
    }
    return render(request, "automation/deliveries.html", context)


@post("jobs/webhooks/<name>/deliveries/<uuid:delivery_id>", "webhook-redeliver")
def redeliver(request: HttpRequest, caller: Caller, name: str, delivery_id: UUID) -> HttpResponse:
    if webhooks.get_webhook(caller, name).enabled:
        webhooks.redeliver(caller, name, delivery_id)
        messages.success(request, "It is being sent again.")
    else:
        messages.warning(request, "The webhook has been switched off, so nothing was sent.")
    return redirect("webhook-deliveries", name)
