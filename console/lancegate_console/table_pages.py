"""What the tabs of a table share."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.writes import table_states
from lancegate_console import navigation, sending
from lancegate_console.pages import valid_query


class AtForm(forms.Form):
    version = forms.IntegerField(required=False, min_value=0)
    tag = forms.CharField(required=False, empty_value=None)
    branch = forms.CharField(required=False, empty_value=None)


def asked_at(request: HttpRequest) -> At:
    """The version, tag or branch that the address names."""
    return At(**valid_query(AtForm(request.GET)))


def open_for_reading(request: HttpRequest, caller: Caller, name: str, detail: str) -> OpenTable:
    return bound(open_table(caller, TableRef.parse(name), Action.SELECT, asked_at(request), detail=detail))


def bound(table: OpenTable) -> OpenTable:
    """Keep the page's forms from acting on a later table of the same name."""
    sending.shows(table_states.identity(table.id))
    return table


def pinned(table: OpenTable) -> dict[str, str | int]:
    """Query parameters that lead back to this very version. Fresh LSM rows are in none, so a pin would hide them."""
    if table.has_write_spec:
        return {}
    return {"version": table.version} | ({"branch": table.branch} if table.branch else {})


def latest_address(table: OpenTable, route: str = "table-data", **query: object) -> str:
    query |= {"branch": table.branch} if table.branch else {}
    return reverse(route, args=[table.ref]) + (f"?{urlencode(query)}" if query else "")


def controls(table: OpenTable) -> dict[str, bool]:
    """Which changes to offer. The door still decides each one when it is tried."""

    def may(action: Action, *, unrestricted: bool = False) -> bool:
        return decisions.may(table.caller, action, table.ref, unrestricted=unrestricted)

    return {
        "insert": may(Action.INSERT),
        "update": may(Action.UPDATE),
        "delete": may(Action.DELETE),
        "alter": may(Action.ALTER_TABLE, unrestricted=True),
        "drop": may(Action.DROP_TABLE, unrestricted=True),
        "maintain": may(Action.MAINTAIN),
    }


def render_tab(
    request: HttpRequest, table: OpenTable, tab: str, template: str, context: dict[str, Any], status: int = 200
) -> HttpResponse:
    """Render a template that extends ``catalogs/table_frame.html``. ``tab`` is the tab's label."""
    ref = table.ref
    at = {name: request.GET[name] for name in AtForm.base_fields if request.GET.get(name)}
    frame = {
        "table": table,
        "tab": tab,
        "may": controls(table),
        "branch_query": urlencode({"branch": table.branch or ""}),
        "tabs": navigation.tabs_for(table.caller, ref),
        "crumbs": [NamespaceRef(ref.catalog, ref.path[:depth]) for depth in range(len(ref.path) + 1)],
        "at": at,
        "at_query": f"?{urlencode(at)}" if at else "",
    }
    return render(request, template, frame | context, status=status)
