"""Adding, changing and deleting single rows."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.utils.text import Truncator

from lancegate.core.arrow.columns import contains_blob, is_binary, is_list, is_text, is_vector, plain_type, type_name
from lancegate.core.arrow.json_rows import rows_from_json
from lancegate.core.caller import Caller
from lancegate.core.computed import declaration_of
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.json_text import parse_json
from lancegate.core.names import At
from lancegate.core.versions import MAIN
from lancegate.door.reads import scanning, single_rows
from lancegate.door.writes import table_states
from lancegate.services.writes import rows
from lancegate_console import sending
from lancegate_console.pages import address_with, confirm, form_page, page, submitted
from lancegate_console.table_pages import asked_at, open_for_reading, way_back

_LINE_LENGTH = 100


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
            widget=_widget(field, text),
            help_text=type_name(field) + _example(field),
        )
    return form


def _example(field: pa.Field) -> str:
    if pa.types.is_struct(field.type) and field.type.num_fields:
        return f", as in {{{json.dumps(field.type.field(0).name)}: …}}"
    if is_list(field.type) or is_vector(field.type):
        return ', as in ["a", "b"]' if is_text(field.type.value_type) else ", as in [1, 2]"
    return ", as JSON" if pa.types.is_nested(field.type) else ""


def _widget(field: pa.Field, text: str) -> forms.Widget | None:
    if pa.types.is_boolean(plain_type(field.type)):
        return forms.Select(choices=[("", "null"), ("true", "true"), ("false", "false")])
    return forms.Textarea({"rows": 4}) if "\n" in text or "\r" in text or len(text) > _LINE_LENGTH else None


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


def _can_be_typed(field: pa.Field) -> bool:
    return not (contains_blob(field) or is_binary(field.type) or declaration_of(field))


@page("tables/<name>/new-row", "row-new")
def add(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        rows.insert(caller, table.ref, At(branch=table.branch), [_typed_row(fields, given)])
        messages.success(request, "Added the row.")
        return redirect(way_back(request, table))

    table = open_for_reading(request, caller, name, "describe")
    sending.shows(table_states.columns(table))
    fields = list(filter(_can_be_typed, table.schema))
    title, intro = f"New row in {table.ref.name}", f"It goes to {table.branch or MAIN}. An empty box is a null."
    form = _row_form(request, fields)
    back = way_back(request, table, as_seen=True)
    return form_page(request, form, save, title=title, intro=intro, button="Add the row", back=back)


def _shown_row(request: HttpRequest, caller: Caller, name: str, row_id: int) -> single_rows.Row:
    """The row in the version that was browsed or, when its form is posted, in the latest version."""
    table = scanning.drained(open_for_reading(request, caller, name, "row"))
    row = single_rows.read(table, row_id)
    if "row" in caller.expects.kinds:
        with suppress(Conflict):  # the write reports the conflict later
            row = single_rows.find_again(row, scanning.drained(table.moved_to(At(branch=table.branch))))
    sending.shows(row.state)
    return row


@page("tables/<name>/rows/<int:row_id>/edit", "row-edit")
def edit(request: HttpRequest, caller: Caller, name: str, row_id: int) -> HttpResponse:
    def save(given: dict[str, Any]) -> HttpResponse:
        typed = _typed_row(fields, given)
        changed = [field for number, field in enumerate(fields) if _differs(given[f"c{number}"], shown[field.name])]
        if values := {field.name: typed[field.name] for field in changed}:
            where = partial(single_rows.filter_if_unchanged, row)
            updated = rows.update(caller, table.ref, At(branch=table.branch), where, values).updated
            messages.success(request, f"Changed {updated} row{pluralize(updated)}.")
        return redirect(way_back(request, table))

    row = _shown_row(request, caller, name, row_id)
    table, values = row.table, row.values
    masked = {name.partition(".")[0] for name in table.masks}
    fields = [field for field in table.schema if _can_be_typed(field) and field.name not in masked]
    shown = {field.name: _text(values[field.name]) for field in fields}
    return form_page(
        request,
        _row_form(request, fields, shown),
        save,
        title=f"Change a row of {table.ref.name}",
        intro=f"Only what you change is written, to the latest version of {table.branch or MAIN}. "
        "Emptying a box makes it null.",
        back=way_back(request, table, as_seen=True),
        # A row id only holds in its own version.
        action=not asked_at(request).is_pinned and address_with(request, version=table.version),
    )


def _text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _differs(sent: str, shown: str) -> bool:
    """Browsers rewrite line ends, which is no change by the user."""
    return sent.splitlines() != shown.splitlines()


@page("tables/<name>/rows/<int:row_id>/delete", "row-delete")
def delete(request: HttpRequest, caller: Caller, name: str, row_id: int) -> HttpResponse:
    def remove() -> HttpResponse:
        where = partial(single_rows.filter_if_unchanged, row)
        deleted = rows.delete(caller, table.ref, At(branch=table.branch), where).deleted
        messages.success(request, f"Deleted {deleted} row{pluralize(deleted)}.")
        return redirect(way_back(request, table))

    row = _shown_row(request, caller, name, row_id)
    table = row.table
    cells = ", ".join(
        f"{name} = {Truncator(json.dumps(value, ensure_ascii=False)).chars(60)}" for name, value in row.values.items()
    )
    return confirm(
        request,
        title=f"Delete this row of {table.ref.name}?",
        consequence=f"One row goes from {table.branch or MAIN}: {Truncator(cells).chars(1000)}. "
        "Earlier versions keep it until they are vacuumed.",
        button="Delete the row",
        back=way_back(request, table, as_seen=True),
        action=remove,
    )
