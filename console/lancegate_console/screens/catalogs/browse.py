"""The tree of catalogs and namespaces, the tables in it, and attaching a catalog."""

from functools import partial
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef
from lancegate.door.access import decisions
from lancegate.door.catalogs import catalogs, listings
from lancegate.records.catalog import registry
from lancegate_console import sending
from lancegate_console.navigation import Link, offers
from lancegate_console.pages import PAGE_SIZE, confirm, form_page, page, submitted
from lancegate_console.screens.catalogs.catalog_forms import KINDS, AttachForm, SettingsForm, kind_of

_form_page = partial(form_page, template="catalogs/form.html", section="Catalog")


def address_of(within: NamespaceRef) -> str:
    return f"{reverse('catalog')}?{urlencode({'in': within})}"


@page("catalog", "catalog")
def browse(request: HttpRequest, caller: Caller) -> HttpResponse:
    within = NamespaceRef.parse(request.GET["in"]) if request.GET.get("in") else None
    search = request.GET.get("q", "").strip()
    listed = listings.list_catalogs(caller)
    roots = [NamespaceRef(catalog.name) for catalog in listed]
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
            "create_table": offers(caller, Action.CREATE_TABLE, registry.table_in(place, "new")),
            "create_namespace": offers(
                caller, Action.CREATE_NAMESPACE, NamespaceRef(place.catalog, (*place.path, "new"))
            ),
            "drop_namespace": place.path and offers(caller, Action.DROP_NAMESPACE, place),
        },
        "is_read_only": within and any(each.read_only for each in listed if each.name == within.catalog),
        "within": within,
        "search": search,
        "tree": sorted([*roots, *unfolded], key=lambda ref: ref.parts),
        "page": listings.list_tables(
            caller, within, search=search, after=request.GET.get("after", ""), limit=PAGE_SIZE
        ),
        "manages": decisions.may(caller, Action.MANAGE_CATALOGS),
    }
    return render(request, "catalogs/browse.html", context)


@page("catalog/attach", "catalog-attach")
def attach(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(_: object) -> HttpResponse:
        catalog = catalogs.attach(caller, **form.arguments())
        messages.success(request, f"Attached the catalog {catalog}{', read-only' * catalog.read_only}.")
        return redirect(address_of(NamespaceRef(catalog.name)))

    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "catalog form")
    if (kind := request.GET.get("kind", "folder")) not in KINDS:
        raise InvalidInput(f"kind must be one of {', '.join(KINDS)}.")
    form = AttachForm(submitted(request), kind)
    form.initial = {name: request.GET[name] for name in SettingsForm.base_fields if name in request.GET}
    back = reverse("catalog")
    return _form_page(
        request, form, save, title="Attach a catalog", button="Attach", back=back, kinds=KINDS, is_draft=True
    )


@page("catalog/<name>/settings", "catalog-settings")
def settings(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(_: object) -> HttpResponse:
        given = form.arguments()
        saved = catalogs.change(caller, name, new_name=given.pop("name"), **given)
        messages.success(request, f"Saved the catalog {saved}.")
        try:
            catalogs.refresh(caller, saved.name)
        except LancegateError as error:
            messages.warning(request, f"Cannot look for its tables. {error.message}")
        return redirect(address_of(NamespaceRef(saved.name)))

    catalog = sending.shows_row(catalogs.describe(caller, name))
    form = SettingsForm(submitted(request), kind_of(catalog), catalog)
    intro = f"Its {'new tables go' if catalog.is_polaris else 'tables are'} under {catalog.root}"
    remove = name != DEFAULT_CATALOG and {"label": "Detach", "url": reverse("catalog-detach", args=[name])}
    back = address_of(NamespaceRef(name))
    return _form_page(request, form, save, title=f"Catalog {name}", intro=intro, back=back, remove=remove)


@page("catalog/<name>/detach", "catalog-detach")
def detach(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    catalog = sending.shows_row(catalogs.describe(caller, name))
    return confirm(
        request,
        title=f"Detach the catalog {name}?",
        consequence=f"Its names, renames and upkeep settings are forgotten. The tables stay in {catalog.root}.",
        button="Detach",
        back=reverse("catalog"),
        action=partial(catalogs.detach, caller, name),
    )


sections = [Link("Catalog", "catalog", "database", 20)]
