"""The search box in the sidebar, which leads to any table or page."""

from dataclasses import dataclass
from itertools import islice

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.door.catalogs import listings
from lancegate_console import navigation
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, is_fragment, page

SUGGESTIONS = 8
OTHER_PAGES = [
    Link("Account, password and keys", "account", "circle-user", 0),
    Link("Users", "users", "user", 0, Action.MANAGE_IAM),
    Link("Groups", "groups", "users", 0, Action.MANAGE_IAM),
    Link("Policies", "policies", "shield", 0, Action.MANAGE_IAM),
    Link("Check access", "policy-check", "shield-check", 0, Action.MANAGE_IAM),
    Link("Attach a catalog", "catalog-attach", "plus", 0, Action.MANAGE_CATALOGS),
    Link("API reference", "api-docs", "book-open", 0),
]


@dataclass(frozen=True)
class Hit:
    label: str
    url: str
    icon: str


@page("jump", "jump")
def jump(request: HttpRequest, caller: Caller) -> HttpResponse:
    text = request.GET.get("q", "").strip()
    hits = _find(caller, text, SUGGESTIONS if is_fragment(request) else PAGE_SIZE) if text else []
    if is_fragment(request):
        return render(request, "parts/hits.html", {"hits": hits, "text": text})
    return (
        redirect(hits[0].url) if len(hits) == 1 else render(request, "catalogs/jump.html", {"hits": hits, "text": text})
    )


def _find(caller: Caller, text: str, most: int) -> list[Hit]:
    others = [link for link in OTHER_PAGES if link.needs is None or decisions.may(caller, link.needs)]
    pages = [link for link in [*navigation.sections_for(caller), *others] if text.casefold() in link.label.casefold()]
    tables = islice(listings.usable_tables(caller, None, search=text), most)
    return [
        *(Hit(link.label, reverse(link.route), link.icon) for link in pages),
        *(Hit(str(table.ref), reverse("table-data", args=[table.ref]), "table-2") for table in tables),
    ]


@page("jump/tables", "table-names")
def table_names(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Autocomplete suggestions for a table name field."""
    found = listings.usable_tables(caller, None, search=request.GET.get("q", "").strip())
    return JsonResponse({"names": [str(each.ref) for each in islice(found, PAGE_SIZE)]})
