"""Lower limits for a user or a group."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from lancegate.core.caller import Caller
from lancegate.records.iam.limits import of_server
from lancegate.records.iam.models import Group, User
from lancegate.services.people import limits
from lancegate_console import sending
from lancegate_console.pages import form_page, page, route, submitted

_MIB = 2**20


class LimitsForm(forms.Form):
    requests = forms.IntegerField(required=False, label="Requests at once")
    scans = forms.IntegerField(required=False, label="Large results being read at once")
    sql_processes = forms.IntegerField(required=False, label="SQL statements at once")
    sql_seconds = forms.FloatField(required=False, label="Seconds for a SQL statement")
    sql_memory_bytes = forms.FloatField(required=False, label="MiB of memory for a SQL statement", max_value=2**40)

    def clean_sql_memory_bytes(self) -> int | None:
        return None if (given := self.cleaned_data["sql_memory_bytes"]) is None else round(given * _MIB)


def _as_typed(values: dict[str, Any]) -> dict[str, Any]:
    size = values.get("sql_memory_bytes")
    return values | {"sql_memory_bytes": size and (size / _MIB if size % _MIB else size // _MIB)}


@route("people/users/<name>/limits", "user-limits", model=User)
@page("people/groups/<name>/limits", "group-limits", model=Group)
def edit(request: HttpRequest, caller: Caller, name: str, model: limits.Holder) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        limits.replace(caller, model, name, given)
        messages.success(request, f"Saved the limits of {name}.")

    own = limits.get(caller, model, name)
    sending.shows(limits.state_of(own))
    form = LimitsForm(submitted(request), initial=_as_typed(own))
    back = reverse("user", args=[name]) if model is User else reverse("groups")
    for key, highest in _as_typed(vars(of_server())).items():
        form.fields[key].widget.attrs["placeholder"] = f"{highest:,.0f}, as the server"
    intro = "An empty field keeps the server's limit. The lowest of a user's own and their groups' holds."
    title = f"Limits of {name}" if model is User else f"Limits of each member of {name}"
    return form_page(request, form, save, title=title, intro=intro, section="People", back=back)
