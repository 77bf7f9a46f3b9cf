"""The tree of catalogs and namespaces, the tables in it, and attaching a catalog."""

from functools import partial
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, TableRef
from lancegate.door import catalogs, decisions, listings
from lancegate_console import fields
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, attempt, confirm, page, submitted


class SettingsForm(forms.Form):
    name = forms.CharField(help_text="The first part of its tables' names, and the database in db://NAME.")
    external_bases = fields.Lines(
        required=False, help_text="Folders that external blobs may be served from, one on each line."
    )
    read_only = forms.BooleanField(required=False, label="Read-only")
    stable_row_ids = forms.BooleanField(required=False, label="Stable row ids for new tables")


class AttachForm(SettingsForm):
    root = forms.CharField(
        required=False,
        label="Folder",
        help_text="A folder on the server that holds Lance tables. Attaching writes nothing to it. "
        "Leave it empty for a new folder.",
    )
    field_order = ["name", "root"]


def address_of(within: NamespaceRef) -> str:
    return f"{reverse('catalog')}?{urlencode({'in': within})}"


@page
def browse(request: HttpRequest, caller: Caller) -> HttpResponse:
    within = NamespaceRef.parse(request.GET["in"]) if request.GET.get("in") else None
    search = request.GET.get("q", "").strip()
    roots = [NamespaceRef(catalog.name) for catalog in listings.list_catalogs(caller)]
    # Only the top level and the way down to the chosen namespace are unfolded, so the tree stays short.
    chosen = within.parts if within else ()
    unfolded = [
        ref
        for ref in listings.list_namespaces(caller, None)
        if len(ref.path) == 1 or ref.parent.parts == chosen[: len(ref.parent.parts)]
    ]
    place = within or NamespaceRef(DEFAULT_CATALOG)
    context = {
        "place": place,
        "may": {
            "create_table": decisions.may(caller, Action.CREATE_TABLE, TableRef(place.catalog, place.path, "new")),
            "create_namespace": decisions.may(
                caller, Action.CREATE_NAMESPACE, NamespaceRef(place.catalog, (*place.path, "new"))
            ),
            "drop_namespace": place.path and decisions.may(caller, Action.DROP_NAMESPACE, place),
        },
        "within": within,
        "search": search,
        "tree": sorted([*roots, *unfolded], key=lambda ref: ref.parts),
        "page": listings.list_tables(
            caller, within, search=search, after=request.GET.get("after", ""), limit=PAGE_SIZE
        ),
        "manages": decisions.may(caller, Action.MANAGE_CATALOGS),
    }
    return render(request, "catalog/browse.html", context)


@page
def attach(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        catalog = catalogs.attach(caller, **given)
        messages.success(request, f"Attached the catalog {catalog}.")
        return redirect(address_of(NamespaceRef(catalog.name)))

    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "catalog form")
    form = AttachForm(submitted(request))
    context = {"form": form, "section": "Catalog", "title": "Attach a catalog", "button": "Attach"}
    return attempt(form, save) or render(request, "form.html", context | {"back": reverse("catalog")})


@page
def settings(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        saved = catalogs.change(caller, name, new_name=given.pop("name"), **given)
        catalogs.refresh(caller, saved.name)
        messages.success(request, f"Saved the catalog {saved}.")
        return redirect(address_of(NamespaceRef(saved.name)))

    catalog, back = catalogs.describe(caller, name), address_of(NamespaceRef(name))
    form = SettingsForm(submitted(request), initial=vars(catalog))
    context = {
        "form": form,
        "section": "Catalog",
        "title": f"Catalog {name}",
        "intro": f"Its tables are under {catalog.root}",
        "back": back,
        "remove": name != DEFAULT_CATALOG and {"label": "Detach", "url": reverse("catalog-detach", args=[name])},
    }
    return attempt(form, save) or render(request, "form.html", context)


@page
def detach(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    catalog = catalogs.describe(caller, name)
    return confirm(
        request,
        title=f"Detach the catalog {name}?",
        consequence=f"Its names, renames and upkeep settings are forgotten. The tables stay in {catalog.root}.",
        button="Detach",
        back=reverse("catalog"),
        action=partial(catalogs.detach, caller, name),
    )


sections = [Link("Catalog", "catalog", "database", 20)]
urlpatterns = [
    path("catalog", browse, name="catalog"),
    path("catalog/attach", attach, name="catalog-attach"),
    path("catalog/<name>/settings", settings, name="catalog-settings"),
    path("catalog/<name>/detach", detach, name="catalog-detach"),
]
