"""A table's rows, as a grid or a gallery, and a drawer for one row."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import HttpRequest, HttpResponse

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import primary_key
from lancegate.core.caller import Caller
from lancegate.core.errors import Forbidden, InvalidInput, NotFound
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import scanning
from lancegate.door.reads.search_targets import vector_columns
from lancegate_console import grid
from lancegate_console.navigation import Link
from lancegate_console.pages import PAGE_SIZE, is_fragment, page, valid_query
from lancegate_console.table_pages import after_renames, open_for_reading, pinned, render_tab


class ViewForm(forms.Form):
    filter = forms.CharField(required=False, empty_value=None)
    sort = forms.CharField(required=False, strip=False)
    descending = forms.BooleanField(required=False)
    offset = forms.IntegerField(required=False, min_value=0, max_value=2**62)
    view = forms.ChoiceField(required=False, choices=[("grid", "Grid"), ("gallery", "Gallery")])


@page("tables/<name>", "table-data")
def data(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = open_for_reading(request, caller, name, "browse")
    asked = valid_query(ViewForm(request.GET))
    picked = request.GET.getlist("column")
    fields = [field for field in table.schema if field.name in picked] or list(table.schema)
    columns = [grid.describe_column(field, table.masks.get(field.name)) for field in fields]
    offset = asked["offset"] or 0
    context: dict[str, Any] = {
        "asked": asked,
        "columns": columns,
        "shown": [field.name for field in fields],
        "has_media": any(column.is_media for column in columns),
        "pinned": urlencode(pinned(table)),
    }
    try:
        rows = _read(
            table,
            fields,
            where=asked["filter"],
            order=[scanning.Order(asked["sort"], not asked["descending"])] if asked["sort"] else [],
            offset=offset,
            limit=PAGE_SIZE + 1,
        )
    except (InvalidInput, Forbidden) as error:
        context["problem"] = error.message
    else:
        context |= {
            "rows": rows[:PAGE_SIZE],
            "first": offset + 1,
            "last": offset + len(rows[:PAGE_SIZE]),
            "previous": str(max(offset - PAGE_SIZE, 0)) if offset else None,
            "next": offset + PAGE_SIZE if len(rows) > PAGE_SIZE else None,
        }
    is_outdated = "problem" in context or not set(picked) <= set(table.schema.names)
    if is_outdated and (onward := after_renames(request, table, "column", "sort")):
        return onward
    return render_tab(request, table, "Data", "reads/data.html", context)


@page("tables/<name>/count", "table-count")
def count(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = open_for_reading(request, caller, name, "count")
    return HttpResponse(f"of {scanning.count(table, request.GET.get('filter') or None):,}")


@page("tables/<name>/rows/<int:row_id>", "table-row")
def row(request: HttpRequest, caller: Caller, name: str, row_id: int) -> HttpResponse:
    table = open_for_reading(request, caller, name, "row")
    rows = (
        _read(table, list(table.schema), in_full=True, where=f"{scanning.ROW_ID} = {row_id}") if row_id < 2**64 else []
    )
    if not rows:
        raise NotFound("There is no such row in this version.")
    context = {
        "row": rows[0],
        "pinned": urlencode(pinned(table, exactly=True)),
        "has_vectors": bool(vector_columns(table)),
        "back": urlencode({"back": request.GET.get("back", "")}),
        "key": _key_query(table, rows[0]),
        "may_audit": decisions.may(caller, Action.READ_AUDIT),
    }
    return render_tab(
        request, table, "Data", "reads/row.html" if is_fragment(request) else "reads/row_page.html", context
    )


def _key_query(table: OpenTable, row: grid.Row) -> str:
    """How the upload page names this row: by its primary key where that is one visible column."""
    cells = [cell for cell in row.cells if [cell.column.name] == primary_key(table.schema) and not cell.column.mask]
    column, value = (cells[0].column.name, cells[0].text) if cells else (scanning.ROW_ID, row.id)
    return urlencode({"key_column": column, "key_value": value, "branch": table.branch or ""})


def _read(table: OpenTable, fields: list[Any], *, in_full: bool = False, **scan: Any) -> list[grid.Row]:
    names = [field.name for field in fields if not grid.is_drawn_unread(field)]
    rows = scanning.scan(table, columns=names, with_row_id=True, **scan).read_all()
    return grid.draw_rows(table, fields, rows, in_full=in_full)


tabs = [Link("Data", "table-data", "table-2", 10)]
