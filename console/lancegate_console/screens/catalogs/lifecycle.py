"""Creating, renaming and dropping tables and namespaces."""

from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.urls import reverse

from lancegate.core.arrow.type_names import parse_field
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, TableRef
from lancegate.door.catalogs import lifecycle, listings, namespaces
from lancegate.records.catalog import registry
from lancegate.services.upkeep import findings
from lancegate.services.writes import schemas
from lancegate_console import fields, sending
from lancegate_console.pages import form_page, page, submitted
from lancegate_console.screens.catalogs.browse import address_of

NAMES_SHOWN = 20
_form_page = partial(form_page, section="Catalog")


class NameForm(forms.Form):
    name = forms.CharField(help_text="ASCII letters, digits, _, - and .")


class FullNameForm(forms.Form):
    name = forms.CharField(
        label="Full name", help_text="A bare name stays in its namespace. Change the earlier parts to move it."
    )


class NewTableForm(NameForm):
    columns = fields.Lines(
        rows=6,
        initial=["id: int64", "text: string"],
        help_text="One on each line, as name: type. "
        "Types include float32, bool, date, timestamp, json, blob, list<string> and vector<float32, 128>.",
    )
    primary_key = forms.CharField(required=False, help_text="One of the columns. Upserts under a row filter need one.")
    stable_row_ids = forms.BooleanField(required=False, label="Stable row ids, for exact diffs between versions")

    def arrow_fields(self) -> list[pa.Field]:
        made = []
        for line in self.cleaned_data["columns"]:
            name, _, kind = (part.strip() for part in line.partition(":"))
            try:
                made.append(parse_field(name, kind))
            except InvalidInput as error:
                raise InvalidInput(f"{name}: {error.message}", field="columns") from error
        return made


def _typed_name_form(request: HttpRequest, name: str) -> forms.Form:
    def check(typed: str) -> None:
        if typed != name:
            raise forms.ValidationError(f"That is not {name}.")

    form = forms.Form(submitted(request))
    widget = forms.TextInput({"autocomplete": "off"})
    form.fields["name"] = forms.CharField(label=f"Type {name} to confirm", validators=[check], widget=widget)
    return form


def _fate() -> str:
    if not (days := settings.TRASH_DAYS):
        return "is deleted from storage, for good"
    return f"goes to the trash, from where it can be brought back for {days:g} day{pluralize(days)}"


def _within(request: HttpRequest) -> NamespaceRef:
    return NamespaceRef.parse(request.GET.get("in") or DEFAULT_CATALOG)


@page("catalog/new-table", "table-new")
def new_table(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        ref, key = registry.table_in(within, given["name"]), [given["primary_key"]] if given["primary_key"] else []
        schemas.create_empty_table(
            caller, ref, form.arrow_fields(), key, stable_row_ids=given["stable_row_ids"] or None
        )
        return redirect("table-data", ref)

    within, form = _within(request), NewTableForm(submitted(request))
    title = f"New table in {registry.with_default(within)}"
    return _form_page(request, form, save, title=title, button="Create", back=address_of(within))


@page("tables/<name>/rename", "table-rename")
def rename_table(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        lifecycle.rename_table(caller, ref, target := ref.renamed(given["name"]))
        return redirect("table-data", target)

    ref = TableRef.parse(name)
    sending.shows(lifecycle.identity(caller, ref))
    form = FullNameForm(submitted(request), initial={"name": ref})
    intro = "No file moves. Policy statements that name the table exactly follow it; those with a * do not."
    back = reverse("table-data", args=[ref])
    return _form_page(request, form, save, title=f"Rename {ref.name}", intro=intro, button="Rename", back=back)


@page("tables/<name>/drop", "table-drop")
def drop_table(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def drop(_: object) -> HttpResponse:
        lifecycle.drop_table(caller, ref)
        messages.success(request, f"Dropped {ref}.")
        return redirect(address_of(NamespaceRef(ref.catalog)))

    ref = TableRef.parse(name)
    sending.shows(lifecycle.identity(caller, ref))
    form = _typed_name_form(request, ref.name)
    intro = f"Every row, version, tag and branch of {ref} {_fate()}."
    if any(each.table == ref for each in findings.lost(caller)):
        intro = f"The files of {ref} are missing, so it is only forgotten."
    words: dict[str, Any] = {"title": f"Drop {ref.name}?", "intro": intro, "button": "Drop the table"}
    return _form_page(request, form, drop, back=reverse("table-data", args=[ref]), is_destructive=True, **words)


@page("catalog/new-namespace", "namespace-new")
def new_namespace(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        namespaces.create_namespace(caller, ref := NamespaceRef(within.catalog, (*within.path, given["name"])))
        return redirect(address_of(ref))

    within, form = _within(request), NameForm(submitted(request))
    title = f"New namespace in {within}"
    return _form_page(request, form, save, title=title, button="Create", back=address_of(within))


@page("catalog/rename-namespace", "namespace-rename")
def rename_namespace(request: HttpRequest, caller: Caller) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        namespaces.rename_namespace(caller, ref, target := ref.renamed(given["name"]))
        return redirect(address_of(target))

    ref = _within(request)
    form = FullNameForm(submitted(request), initial={"name": ref})
    intro = "Everything inside is renamed. Policy statements with a * stay as they are, so check them afterwards."
    return _form_page(request, form, save, title=f"Rename {ref}", intro=intro, button="Rename", back=address_of(ref))


@page("catalog/drop-namespace", "namespace-drop")
def drop_namespace(request: HttpRequest, caller: Caller) -> HttpResponse:
    def drop(_: object) -> HttpResponse:
        namespaces.drop_namespace(caller, ref, cascade=bool(inside))
        messages.success(request, f"Dropped {ref}.")
        return redirect(address_of(ref.parent))

    ref = _within(request)
    sending.shows(namespaces.state(caller, ref))
    tables = [str(each.ref) for each in islice(listings.usable_tables(caller, ref), NAMES_SHOWN + 1)]
    inside = tables or list(map(str, listings.list_namespaces(caller, ref)))
    more = " and more" if len(inside) > NAMES_SHOWN else ""
    intro = f"All that it holds {_fate()}: {', '.join(inside[:NAMES_SHOWN])}{more}." if inside else "It is empty."
    form = _typed_name_form(request, ref.parts[-1])
    words: dict[str, Any] = {"title": f"Drop {ref}?", "intro": intro, "button": "Drop the namespace"}
    return _form_page(request, form, drop, back=address_of(ref), is_destructive=True, **words)
