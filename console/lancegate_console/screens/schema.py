"""A table's columns."""

from django.http import HttpRequest, HttpResponse
from django.urls import path

from lancegate.core.caller import Caller
from lancegate.core.columns import primary_key
from lancegate.core.schemas import describe_fields
from lancegate_console.navigation import Link
from lancegate_console.pages import page
from lancegate_console.table_pages import open_for_reading, render_tab


@page
def schema(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = open_for_reading(request, caller, name, "describe")
    context = {"fields": describe_fields(table.schema, table.masks), "key": primary_key(table.schema)}
    return render_tab(request, table, "Schema", "tables/schema.html", context)


tabs = [Link("Schema", "table-schema", "columns-3", 30)]
urlpatterns = [path("tables/<name>/schema", schema, name="table-schema")]
