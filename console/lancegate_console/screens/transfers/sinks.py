"""Kafka sinks: their state, lag and errors."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.sinks.models import Edge, Mode, Sink
from lancegate.services.transfers.sinks import client, managing
from lancegate_console import fields, sending
from lancegate_console.navigation import Link
from lancegate_console.pages import asked_page, confirm, editing, form_page, page, post, route, submitted
from lancegate_console.table_names import TableName, table_input

SECTION = "Sinks"
FIXED = ("name", "topic", "table", "start_from")
# The client's settings that most sinks need, by the name of their field.
SIGN_IN = {
    "protocol": "security.protocol",
    "mechanism": "sasl.mechanism",
    "username": "sasl.username",
    "password": "sasl.password",
    "key": "ssl.key.pem",
    "key_password": "ssl.key.password",
    "registry": client.REGISTRY_URL,
    "registry_login": client.REGISTRY_LOGIN,
}
_LABELS = {
    "ssl.ca.pem": "Trusted certificates",
    "ssl.certificate.pem": "TLS client certificate",
    "ssl.endpoint.identification.algorithm": "Check of host names",
    "max.partition.fetch.bytes": "Most bytes to fetch from a partition",
}
OTHER_SETTINGS = {
    name: _LABELS.get(name) or name.replace(".", " ").capitalize()
    for name in client.SETTINGS
    if name not in SIGN_IN.values()
}


def _choice(setting: str, **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[(value, value) for value in client.SETTINGS[setting]], **options)


class SinkForm(forms.Form):
    name = forms.CharField()
    brokers = fields.Lines(help_text="One on each line, as host:port.")
    topic = forms.CharField()
    table = TableName(help_text="An existing table. Each record is a JSON or Avro object with its columns.")
    dead_letter_table = forms.CharField(
        label="Dead-letter table",
        required=False,
        widget=table_input(),
        help_text="For bad records. The default is TABLE_dead_letters.",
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
    registry = forms.CharField(label="Schema Registry's URL", required=False, help_text="For records in Avro.")
    registry_login = fields.password("new-password", label="Schema Registry's user:password", required=False)

    def __init__(self, data: Any, initial: dict[str, Any] | None) -> None:
        super().__init__(data, initial=initial)
        for name, label in OTHER_SETTINGS.items():
            options: dict[str, Any] = {"label": label, "required": False, "help_text": name}
            if values := client.SETTINGS[name]:
                field: forms.Field = forms.ChoiceField(choices={"": "Default", **{v: v for v in values}}, **options)
            else:
                area = forms.Textarea({"rows": 2, "class": "code"}) if name.endswith(".pem") else None
                field = forms.CharField(widget=area, strip=not area, **options)
            self.fields[name] = fields.folded(field)

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        others = {name: text.replace("\r\n", "\n") for name in OTHER_SETTINGS if (text := given.pop(name, ""))}
        return given | {"table": str(given.get("table")), "client": others}


class MoveForm(forms.Form):
    to = forms.ChoiceField(
        label="Go on from",
        required=False,
        choices=[("", "The offsets below"), (Edge.EARLIEST.value, "The oldest record"), (Edge.LATEST.value, "The end")],
    )


def _initial(status: managing.Status) -> dict[str, Any]:
    own = {field: status.client.get(name) for field, name in SIGN_IN.items() if name not in client.SECRETS}
    return vars(status.sink) | vars(status) | own | {name: status.client.get(name) for name in OTHER_SETTINGS}


def _client(given: dict[str, Any], saved: dict[str, str]) -> dict[str, str]:
    """The Kafka client settings. Pops the sign-in fields from ``given``.

    A secret that is left blank keeps its saved value, as long as the other settings still need it.
    """
    typed = {name: given.pop(field) for field, name in SIGN_IN.items()}
    typed |= {name: saved[name] for name in client.SECRETS if name in saved and not typed[name]}
    if not typed["security.protocol"].startswith("SASL"):
        typed = {name: value for name, value in typed.items() if not name.startswith("sasl.")}
    if not typed[client.REGISTRY_URL] and typed[client.REGISTRY_LOGIN] == client.HIDDEN:
        del typed[client.REGISTRY_LOGIN]
    if "ssl.certificate.pem" not in given["client"]:
        typed = {
            name: value for name, value in typed.items() if not (name.startswith("ssl.") and value == client.HIDDEN)
        }
    return {name: value for name, value in typed.items() if value} | dict(given["client"])


@page("sinks", "sinks")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = asked_page(request, managing.list_sinks(caller))
    context = {"section": SECTION, "page": found, "statuses": managing.statuses(found.items)}
    return render(request, "transfers/sinks/list.html", context)


@page("sinks/<name>", "sink")
def show(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    status = managing.status(managing.get_sink(caller, name))
    return render(request, "transfers/sinks/sink.html", {"section": SECTION, "status": status, "sink": status.sink})


@route("new-sink", "sink-new")
@page("sinks/<name>/edit", "sink-edit")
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
    back = reverse("sink", args=[name]) if name else reverse("sinks")
    context = editing(form, "sink", name, section=SECTION, back=back)
    return form_page(request, form, save, button="Save" if name else "Create and start", **context)


@post("sinks/<name>/start", "sink-start")
def start(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return redirect("sink", managing.start_sink(caller, name).name)


@post("sinks/<name>/stop", "sink-stop")
def stop(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return redirect("sink", managing.stop_sink(caller, name).name)


@page("sinks/<name>/offsets", "sink-move")
def move(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        to, offsets = given["to"] or None, {key: value for key, value in given.items() if isinstance(value, int)}
        managing.move_sink(caller, name, to=to, offsets=None if to else offsets)
        messages.success(request, "Moved the offsets.")

    partitions = managing.status(managing.get_sink(caller, name)).partitions
    form = MoveForm(submitted(request))
    for each in partitions:
        form.fields[str(each.partition)] = forms.IntegerField(
            required=False, min_value=0, initial=each.offset, label=f"Next offset of partition {each.partition}"
        )
    return form_page(
        request,
        form,
        save,
        back=reverse("sink", args=[name]),
        section=SECTION,
        title=f"Move the offsets of {name}",
        intro="Records that the sink reads again are inserted again. Those that it passes over are never inserted.",
        button="Move",
        is_destructive=True,
    )


@page("sinks/<name>/delete", "sink-delete")
def delete(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    return confirm(
        request,
        title=f"Delete the sink {sending.shows_row(managing.get_sink(caller, name))}?",
        consequence="Its offsets go too, so a new sink would not go on where this one ends. Its tables stay.",
        back=reverse("sinks"),
        action=partial(managing.delete_sink, caller, name),
    )


sections = [Link(SECTION, "sinks", "arrow-down-to-line", 50, Action.MANAGE_CATALOGS)]
