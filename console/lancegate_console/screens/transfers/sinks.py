"""Kafka sinks: their state, lag and errors."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse
from django.views.decorators.http import require_POST

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.sinks.models import Edge, Mode, Sink
from lancegate.services.transfers.sinks import client, managing
from lancegate_console import fields, sending
from lancegate_console.navigation import Link
from lancegate_console.pages import asked_page, attempt, confirm, editing, page, submitted

SECTION = "Sinks"
FIXED = ("name", "topic", "table", "start_from")
# The client's settings that have a field of their own.
SIGN_IN = {
    "protocol": "security.protocol",
    "mechanism": "sasl.mechanism",
    "username": "sasl.username",
    "password": "sasl.password",
    "key": "ssl.key.pem",
    "key_password": "ssl.key.password",
}


def _choice(setting: str, **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[(value, value) for value in client.SETTINGS[setting]], **options)


class SinkForm(forms.Form):
    name = forms.CharField()
    brokers = fields.Lines(help_text="One on each line, as host:port.")
    topic = forms.CharField()
    table = forms.CharField(help_text="An existing table. Each record is a JSON object with its columns.")
    dead_letter_table = forms.CharField(
        label="Dead-letter table", required=False, help_text="For bad records. The default is TABLE_dead_letters."
    )
    start_from = forms.ChoiceField(choices=[("earliest", "The oldest record"), ("latest", "New records only")])
    mode = forms.TypedChoiceField(
        label="If a primary key is already in the table",
        required=False,
        empty_value=Mode.INSERT.value,
        choices=[("insert", "Insert only: the record is a dead letter"), ("upsert", "Upsert: it replaces that row")],
    )
    commit_rows = forms.IntegerField(label="Commit at this many records", initial=Sink().commit_rows)
    commit_seconds = forms.FloatField(label="Or after this many seconds", initial=Sink().commit_seconds)
    ignore_unknown_fields = forms.BooleanField(label="Ignore fields that the table lacks", required=False)
    skip_tombstones = forms.BooleanField(label="Skip tombstones", required=False)
    skip_lost_offsets = forms.BooleanField(label="Go on if Kafka deletes records before they are read", required=False)
    protocol = _choice("security.protocol", label="Security protocol")
    mechanism = _choice("sasl.mechanism", label="SASL mechanism")
    username = forms.CharField(label="SASL user", required=False)
    password = fields.password("new-password", label="SASL password", required=False)
    key = fields.Secret(label="TLS client key", required=False, widget=fields.SecretArea({"rows": 2, "class": "code"}))
    key_password = fields.password("new-password", label="TLS client key's password", required=False)
    client = fields.JsonObject(
        rows=3, label="Other settings", required=False, help_text='JSON, such as {"ssl.ca.pem": "-----BEGIN…"}'
    )

    def clean_client(self) -> dict[str, str]:
        given = dict(self.cleaned_data["client"])
        if not all(isinstance(value, str) for value in given.values()):
            raise forms.ValidationError("Give a JSON object whose values are strings.")
        return given


class MoveForm(forms.Form):
    to = forms.ChoiceField(
        label="Go on from",
        required=False,
        choices=[("", "The offsets below"), (Edge.EARLIEST.value, "The oldest record"), (Edge.LATEST.value, "The end")],
    )
    offsets = fields.JsonObject(required=False, help_text="The next offset to read, by partition.")


def _initial(status: managing.Status) -> dict[str, Any]:
    own = {field: status.client.get(name) for field, name in SIGN_IN.items() if name not in client.SECRETS}
    others = {name: value for name, value in status.client.items() if name not in SIGN_IN.values()}
    return vars(status.sink) | vars(status) | own | {"client": others or None}


def _client(given: dict[str, Any], saved: dict[str, str]) -> dict[str, str]:
    """Takes the sign-in fields out of ``given``. An empty secret stays as it was, for as long as it has a use."""
    typed = {name: given.pop(field) for field, name in SIGN_IN.items()}
    typed |= {name: saved[name] for name in client.SECRETS if name in saved and not typed[name]}
    if not typed["security.protocol"].startswith("SASL"):
        typed = {name: value for name, value in typed.items() if not name.startswith("sasl.")}
    if "ssl.certificate.pem" not in given["client"]:
        typed = {
            name: value for name, value in typed.items() if not (name.startswith("ssl.") and value == client.HIDDEN)
        }
    return {name: value for name, value in typed.items() if value} | dict(given["client"])


@page
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = asked_page(request, managing.list_sinks(caller))
    context = {"section": SECTION, "page": found, "statuses": managing.statuses(found.items)}
    return render(request, "transfers/sinks/list.html", context)


@page
def show(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    status = managing.status(managing.get_sink(caller, name))
    return render(request, "transfers/sinks/sink.html", {"section": SECTION, "status": status, "sink": status.sink})


@page
def edit(request: HttpRequest, caller: Caller, name: str | None = None) -> HttpResponse:
    def save(cleaned: dict[str, Any]) -> HttpResponse:
        given = dict(cleaned)
        given["client"] = _client(given, status.client if status else {})
        if name is None:
            return redirect("sink", managing.create_sink(caller, **given).name)
        managing.change_sink(caller, name, **{field: value for field, value in given.items() if field not in FIXED})
        messages.success(request, f"Saved the sink {name}.")
        return redirect("sink", name)

    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "sink form")
    status = managing.status(sending.shows_row(managing.get_sink(caller, name))) if name else None
    form = SinkForm(submitted(request), initial=_initial(status) if status else None)
    if status:
        for field in FIXED:
            form.fields[field].disabled = True
        for field, setting in SIGN_IN.items():
            if setting in client.SECRETS and setting in status.client:
                form.fields[field].help_text = "Leave it empty to keep the saved one."
    context = editing(
        form, "sink", name, section=SECTION, back=reverse("sink", args=[name]) if name else reverse("sinks")
    )
    context |= {"button": "Save" if name else "Create and start"}
    return attempt(form, save) or render(request, "form.html", context)


@require_POST
@page
def start(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return redirect("sink", managing.start_sink(caller, name).name)


@require_POST
@page
def stop(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return redirect("sink", managing.stop_sink(caller, name).name)


@page
def move(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        managing.move_sink(caller, name, to=given["to"] or None, offsets=None if given["to"] else given["offsets"])
        messages.success(request, "Moved the offsets.")
        return redirect("sink", name)

    partitions = managing.status(managing.get_sink(caller, name)).partitions
    offsets = {str(each.partition): each.offset for each in partitions if each.offset is not None}
    form = MoveForm(submitted(request), initial={"offsets": offsets})
    context = {
        "form": form,
        "section": SECTION,
        "title": f"Move the offsets of {name}",
        "intro": "Records that the sink reads again are inserted again. Those that it passes over are never inserted.",
        "button": "Move",
        "is_destructive": True,
        "back": reverse("sink", args=[name]),
    }
    return attempt(form, save) or render(request, "form.html", context)


@page
def delete(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return confirm(
        request,
        title=f"Delete the sink {sending.shows_row(managing.get_sink(caller, name))}?",
        consequence="Its offsets go too, so a new sink would not go on where this one ends. Its tables stay.",
        back=reverse("sinks"),
        action=partial(managing.delete_sink, caller, name),
    )


sections = [Link(SECTION, "sinks", "arrow-down-to-line", 50, Action.MANAGE_CATALOGS)]
urlpatterns = [
    path("sinks", listing, name="sinks"),
    path("new-sink", edit, name="sink-new"),
    path("sinks/<name>", show, name="sink"),
    path("sinks/<name>/edit", edit, name="sink-edit"),
    path("sinks/<name>/start", start, name="sink-start"),
    path("sinks/<name>/stop", stop, name="sink-stop"),
    path("sinks/<name>/offsets", move, name="sink-move"),
    path("sinks/<name>/delete", delete, name="sink-delete"),
]
