"""Making and revoking API keys."""

from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.door.catalogs import listings
from lancegate.services.people import api_keys, users
from lancegate_console import fields
from lancegate_console.pages import confirm, form_page, page, submitted
from lancegate_console.table_names import TableLines

_TABLES_OFFERED = 60
_ACTIONS = {"read": [Action.SELECT], "write": [Action.SELECT, Action.INSERT, Action.UPDATE, Action.DELETE]}


class KeyForm(forms.Form):
    label = forms.CharField(required=False, max_length=150, help_text="Which program it is for.")
    access = forms.ChoiceField(
        label="It may",
        widget=forms.Select({"data-hides": "tables patterns", "data-hides-for": "all"}),
        choices={
            "read": "Only read the tables below",
            "write": "Read and write the rows of the tables below",
            "all": "Do all that its user may",
        },
    )
    tables = fields.Choices(required=False)
    patterns = TableLines(required=False, label="Other tables", help_text="One a line, such as lance.sales.*")
    days = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=36_500,
        initial=90,
        label="Days until it expires",
        help_text="Leave it empty for never.",
    )


def _scope(given: dict[str, Any]) -> dict[str, list[str]] | None:
    resources = [*given["tables"], *given["patterns"]]
    if given["access"] == "all":
        return None
    if not resources:
        raise InvalidInput("Choose at least one table.", field="tables")
    return {"actions": list(map(str, _ACTIONS[given["access"]])), "resources": resources}


@page("people/users/<name>/new-key", "key-new")
def new_key(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def issue(given: dict[str, Any]) -> HttpResponse:
        expires_at = timezone.now() + timedelta(days=given["days"]) if given["days"] else None
        key, secret = api_keys.create_key(
            caller, name, label=given["label"], expires_at=expires_at, scope=_scope(given)
        )
        return render(request, "people/key.html", context | {"key": key, "secret": secret})

    users.get_user(caller, name)
    chosen, is_from_connect = request.GET.getlist("table"), "client" in request.GET
    form = KeyForm(submitted(request), initial={"access": "read" if is_from_connect else "all", "tables": chosen})
    offered = (str(each.ref) for each in islice(listings.usable_tables(caller, None), _TABLES_OFFERED))
    names = dict.fromkeys([*chosen, *request.POST.getlist("tables"), *offered])
    form.fields["tables"].choices = [(each, each) for each in names]  # type: ignore[attr-defined]
    back = f"{reverse('connect')}?{request.GET.urlencode()}" if is_from_connect else _home_of(caller, name)
    section = "Connect" if is_from_connect else "People" * (name != caller.user)
    context: dict[str, Any] = {"title": f"New key for {name}", "section": section, "back": back}
    return form_page(request, form, issue, button="Make the key", **context)


@page("people/users/<name>/keys/<uuid:key_id>/revoke", "key-revoke")
def revoke_key(request: HttpRequest, caller: Caller, name: str, key_id: UUID) -> HttpResponse:
    key = api_keys.get_key(caller, name, key_id)
    return confirm(
        request,
        title=f"Revoke the key {key} of {name}?",
        consequence=f"It was made on {key.created_at:%Y-%m-%d at %H:%M} UTC"
        + f", and its secret ends in {key.ending}" * bool(key.ending)
        + ". Programs that use it, and signed links made with it, are refused from their next request."
        + " The jobs, schedules and triggers that it saved stop too." * bool(key.scope),
        button="Revoke",
        back=_home_of(caller, name),
        action=partial(api_keys.revoke_key, caller, name, key_id),
    )


def _home_of(caller: Caller, name: str) -> str:
    return reverse("account") if name == caller.user else reverse("user", args=[name])
