"""Dropped tables: bringing them back, and deleting them for good."""

from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import filesizeformat, pluralize
from django.urls import reverse

from lancegate.core.caller import Caller
from lancegate.core.names import NamespaceRef
from lancegate.door.catalogs import undrop
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, confirm, form_page, page, post, submitted
from lancegate_console.screens.catalogs.browse import address_of


class UndropForm(forms.Form):
    name = forms.CharField(label="Full name", help_text="Change it if another table has this name now.")


@page("trash", "trash")
def listing(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = undrop.contents(caller, None, after=request.GET.get("after", ""), limit=PAGE_SIZE)
    return render(request, "catalogs/trash.html", vars(found) | {"days": settings.TRASH_DAYS, "section": "Trash"})


@page("trash/<uuid:table_id>/undrop", "trash-undrop")
def undrop_table(request: HttpRequest, caller: Caller, table_id: UUID) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        ref = undrop.undrop_table(caller, table_id, entry.ref.renamed(given["name"]))
        messages.success(request, f"Brought back {ref}.")
        return redirect("table-data", ref)

    entry = undrop.describe(caller, table_id)
    form = UndropForm(submitted(request), initial={"name": entry.ref})
    title, intro = f"Undrop {entry.ref.name}", "It comes back with its versions, tags, branches and rules."
    return form_page(
        request, form, save, title=title, intro=intro, button="Undrop", back=reverse("trash"), section="Trash"
    )


@post("trash/undrop-namespace", "trash-undrop-namespace")
def undrop_namespace(request: HttpRequest, caller: Caller) -> HttpResponse:
    tables = undrop.undrop_namespace(caller, ref := NamespaceRef.parse(request.POST.get("namespace", "")))
    messages.success(request, f"Brought back {ref}, with {len(tables):,} table{pluralize(tables)}.")
    return redirect(address_of(ref))


@page("trash/<uuid:table_id>/purge", "trash-purge")
def purge(request: HttpRequest, caller: Caller, table_id: UUID) -> HttpResponse:
    entry = undrop.describe(caller, table_id)
    freed = "" if entry.size is None else f" That frees {filesizeformat(entry.size)}."
    return confirm(
        request,
        title=f"Purge {entry.ref}?",
        consequence=f"The table that was dropped at {entry.dropped_at:%Y-%m-%d %H:%M} UTC is deleted from storage, "
        f"with all its versions. This cannot be undone.{freed}",
        button="Purge the table",
        back=reverse("trash"),
        action=lambda: messages.success(request, f"Purged {undrop.purge_table(caller, table_id)}."),
    )


sections = [Link("Trash", "trash", "trash-2", 75)]
