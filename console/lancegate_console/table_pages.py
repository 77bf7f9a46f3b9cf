"""What the tabs of a table share."""

from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.expressions.quoting import quote_string
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import former_names
from lancegate.door.versions import protection
from lancegate.door.writes import columns, table_states
from lancegate.records.views import registry as views
from lancegate_console import navigation, sending
from lancegate_console.navigation import offers
from lancegate_console.pages import address_with, is_ours, valid_query

_LONGEST_WAY_BACK = 2000
_KEPT_ACROSS_VERSIONS = ("filter", "sort", "descending", "view", "column", "text", "vector", "name")


class AtForm(forms.Form):
    version = forms.IntegerField(required=False, min_value=0)
    tag = forms.CharField(required=False, empty_value=None)
    branch = forms.CharField(required=False, empty_value=None)


def asked_at(request: HttpRequest) -> At:
    """The version, tag or branch that the address names."""
    return At(**valid_query(AtForm(request.GET)))


def open_for_reading(request: HttpRequest, caller: Caller, name: str, detail: str) -> OpenTable:
    return bound(open_table(caller, TableRef.parse(name), Action.SELECT, asked_at(request), detail=detail))


def open_to_alter(request: HttpRequest, caller: Caller, name: str) -> tuple[OpenTable, str]:
    """For a form that changes the columns: the table, and the address of its Schema tab."""
    table = columns.open_to_alter(caller, TableRef.parse(name), At(branch=request.GET.get("branch") or None))
    sending.shows(table_states.columns(table))
    return table, latest_address(table, "table-schema")


def bound(table: OpenTable) -> OpenTable:
    """Keep the page's forms from acting on a later table of the same name."""
    sending.shows(table_states.identity(table.id))
    return table


def pinned(table: OpenTable, *, exactly: bool = False) -> dict[str, str | int]:
    """Query parameters that pin this version. Empty for an LSM table, as a pin would hide its fresh rows.

    For a user who may not read history, a link to the version would break at the next write, so they get only the
    branch. ``exactly`` pins the version anyway, as a link that changes a row needs.
    """
    if table.has_write_spec:
        return {}
    line: dict[str, str | int] = {"branch": table.branch} if table.branch else {}
    return {"version": table.version} | line if table.reads_history or exactly else line


def latest_address(table: OpenTable, route: str = "table-data", **query: object) -> str:
    query |= {"branch": table.branch} if table.branch else {}
    return reverse(route, args=[table.ref]) + (f"?{urlencode(query)}" if query else "")


def way_back(request: HttpRequest, table: OpenTable, *, as_seen: bool = False) -> str:
    """The page of rows that a form was opened from, with its filter, order and place, after the write."""
    if not is_ours(back := request.GET.get("back", "")):
        return latest_address(table)
    address = urlsplit(back)
    query = parse_qsl(address.query)
    if as_seen or any(name == "like_row" for name, _ in query):  # a row id only holds in its own version
        return back
    query = [pair for pair in query if pair[0] not in AtForm.base_fields]
    return address._replace(query=urlencode(query + [("branch", table.branch)] * bool(table.branch))).geturl()


def as_of(table: OpenTable) -> str:
    """The VERSION AS OF clause for the point where the table was opened, with a leading space. Empty for main."""
    at = table.at
    if at.tag or at.branch:
        version = "" if at.version is None else f":{at.version}"
        return f" VERSION AS OF {quote_string(f'tag:{at.tag}' if at.tag else f'branch:{at.branch}{version}')}"
    return "" if at.version is None else f" VERSION AS OF {at.version}"


def after_renames(request: HttpRequest, table: OpenTable, *parameters: str) -> HttpResponse | None:
    """Redirect if the URL's filter or ``parameters`` name columns that have since been renamed or dropped."""
    renames, changes, gone = former_names.Renames(table), dict[str, Any](), []
    for parameter in parameters:
        asked = list(filter(None, request.GET.getlist(parameter)))
        if (found := list(map(renames.present_name, asked))) != asked:
            changes[parameter] = list(filter(None, found))
            gone += [name for name, now in zip(asked, found, strict=True) if now is None]
    if (where := request.GET.get("filter")) and (mended := renames.in_filter(where)) != where:
        changes["filter"] = mended
    if request.method != "GET" or not changes:
        return None
    for old, new in renames.followed.items():
        messages.info(request, f"The column {old} is called {new} here.")
    for name in dict.fromkeys(gone):
        messages.warning(request, f"There is no column {name[:200]} here, so it is left out.")
    return redirect(address_with(request, **changes))


def _is_protected(table: OpenTable) -> bool:
    return table.branch is None and protection.is_protected(table.id)


def controls(table: OpenTable) -> dict[str, bool]:
    """Which changes to offer. The door still decides each one when it is tried."""

    def may(action: Action, *, unrestricted: bool = False) -> bool:
        return offers(table.caller, action, table.ref, unrestricted=unrestricted)

    takes_writes = views.by_id(table.id) is None and not _is_protected(table)
    return {
        "insert": takes_writes and may(Action.INSERT),
        "update": takes_writes and may(Action.UPDATE),
        "delete": takes_writes and may(Action.DELETE),
        "alter": not _is_protected(table) and may(Action.ALTER_TABLE, unrestricted=True),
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
        "is_view": views.by_id(table.id) is not None,
        "is_protected": _is_protected(table),
        "may": controls(table),
        "branch_query": urlencode({"branch": table.branch or ""}),
        "tabs": navigation.tabs_for(table.caller, ref),
        "crumbs": [NamespaceRef(ref.catalog), *ref.namespace.levels],
        "at": at,
        "back_here": urlencode({"back": here}) if len(here := request.get_full_path()) <= _LONGEST_WAY_BACK else "",
        "view_settings": [(name, value) for name in _KEPT_ACROSS_VERSIONS for value in request.GET.getlist(name)],
        "at_query": f"?{urlencode(at)}" if at else "",
    }
    return render(request, template, frame | context, status=status)
