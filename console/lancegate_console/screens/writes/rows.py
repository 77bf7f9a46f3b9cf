"""Adding, changing and deleting single rows."""

import json
from typing import Any

import pyarrow as pa
from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.urls import path

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.cells import json_values
from lancegate.core.columns import contains_blob, is_binary, is_text, plain_type, type_name
from lancegate.core.errors import InvalidInput, NotFound
from lancegate.core.json_rows import rows_from_json
from lancegate.core.json_text import parse_json
from lancegate.core.names import At
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning, single_rows
from lancegate.door.writes import row_writes
from lancegate_console.pages import attempt, confirm, page, submitted
from lancegate_console.table_pages import latest_address, open_for_reading


def _row_form(request: HttpRequest, fields: list[pa.Field], initial: dict[str, str] | None = None) -> forms.Form:
    """Fields are named by position, as a column's name could be anything, the CSRF token's included."""
    form = forms.Form(submitted(request))
    for number, field in enumerate(fields):
        text = (initial or {}).get(field.name, "")
        form.fields[f"c{number}"] = forms.CharField(
            label=field.name,
            initial=text,
            required=False,
            strip=False,
            widget=forms.Textarea({"rows": 4}) if "\n" in text or "\r" in text else None,
            help_text=type_name(field) + (", as JSON" if pa.types.is_nested(field.type) else ""),
        )
    return form


def _value(field: pa.Field, text: str) -> Any:
    kind = plain_type(field.type)
    if pa.types.is_nested(kind) or pa.types.is_boolean(kind):
        return parse_json(text.lower() if pa.types.is_boolean(kind) else text)
    return text if is_text(kind) else text.strip()


def _typed_row(fields: list[pa.Field], given: dict[str, str]) -> dict[str, Any]:
    """An empty box is a null. A value that does not fit its column is refused beside its box."""
    row = {}
    for number, field in enumerate(fields):
        try:
            row[field.name] = _value(field, text) if (text := given[f"c{number}"]) else None
            rows_from_json([{field.name: row[field.name]}], pa.schema([field]))
        except InvalidInput as error:
            raise InvalidInput(error.message, field=f"c{number}") from error
    return row


def _open_to_change(seen: OpenTable, action: Action) -> OpenTable:
    return open_table(seen.caller, seen.ref, action, At(branch=seen.branch), also=[Action.SELECT], detail="row")


def _can_be_typed(field: pa.Field) -> bool:
    return not (contains_blob(field) or is_binary(field.type))


@page
def add(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        row = rows_from_json([_typed_row(fields, given)], table.schema)
        row_writes.insert(_open_to_change(table, Action.INSERT), row.to_reader())
        messages.success(request, "Added the row.")
        return redirect(latest_address(table))

    table = open_for_reading(request, caller, name, "describe")
    fields = list(filter(_can_be_typed, table.schema))
    form = _row_form(request, fields)
    context = {"title": f"New row in {table.ref.name}", "intro": "An empty box is a null.", "button": "Add the row"}
    return attempt(form, save) or render(request, "form.html", context | {"form": form, "back": latest_address(table)})


@page
def edit(request: HttpRequest, caller: Caller, name: str, row_id: int) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        row = _typed_row(fields, given)
        changed = [field for number, field in enumerate(fields) if _differs(given[f"c{number}"], shown[field.name])]
        if changed:
            values = rows_from_json([{field.name: row[field.name] for field in changed}], table.schema)
            latest = _open_to_change(table, Action.UPDATE)
            updated = row_writes.update(
                latest, {}, single_rows.filter_for(table, row_id, latest), values=values
            ).updated
            messages.success(request, f"Changed {updated} row{pluralize(updated)}.")
        return redirect(latest_address(table))

    table = open_for_reading(request, caller, name, "row")
    masked = {name.partition(".")[0] for name in table.masks}
    fields = [field for field in table.schema if _can_be_typed(field) and field.name not in masked]
    rows = scanning.scan(
        table, columns=[field.name for field in fields], where=f"{scanning.ROW_ID} = {row_id}", with_row_id=True
    ).read_all()
    if not len(rows):
        raise NotFound("There is no such row in this version.")
    shown = {field.name: _text(json_values(rows[field.name])[0]) for field in fields}
    form = _row_form(request, fields, shown)
    context = {
        "title": f"Change a row of {table.ref.name}",
        "intro": "Only what you change is written. Emptying a box makes it null.",
    }
    return attempt(form, save) or render(request, "form.html", context | {"form": form, "back": latest_address(table)})


def _text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _differs(sent: str, shown: str) -> bool:
    """Browsers rewrite line ends, which is no change by the user."""
    return sent.splitlines() != shown.splitlines()


@page
def delete(request: HttpRequest, caller: Caller, name: str, row_id: int) -> HttpResponse:
    def remove() -> None:
        latest = _open_to_change(table, Action.DELETE)
        deleted = row_writes.delete(latest, single_rows.filter_for(table, row_id, latest)).deleted
        messages.success(request, f"Deleted {deleted} row{pluralize(deleted)}.")

    table = open_for_reading(request, caller, name, "row")
    return confirm(
        request,
        title=f"Delete this row of {table.ref.name}?",
        consequence=f"One row goes from {table.branch or 'main'}. Earlier versions keep it until they are vacuumed.",
        button="Delete the row",
        back=latest_address(table),
        action=remove,
    )


urlpatterns = [
    path("tables/<name>/new-row", add, name="row-new"),
    path("tables/<name>/rows/<int:row_id>/edit", edit, name="row-edit"),
    path("tables/<name>/rows/<int:row_id>/delete", delete, name="row-delete"),
]
