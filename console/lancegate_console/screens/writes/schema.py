"""A table's columns, and adding, renaming and dropping them."""

from functools import partial
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from lancegate.core.arrow.columns import primary_key
from lancegate.core.arrow.comments import comment_of
from lancegate.core.arrow.schemas import describe_fields
from lancegate.core.caller import Caller
from lancegate.core.expressions.quoting import quote_column
from lancegate.door.derived import freshness, meaning
from lancegate.door.people import tagging
from lancegate.door.writes import columns
from lancegate.services.writes import schemas
from lancegate_console.navigation import Link
from lancegate_console.pages import confirm, form_page, page, submitted
from lancegate_console.screens.derived.computed import embeddable_columns
from lancegate_console.table_pages import open_for_reading, open_to_alter, render_tab


class NameForm(forms.Form):
    name = forms.CharField()


class NewColumnForm(NameForm):
    type = forms.CharField(
        required=False, help_text="For a column of nulls: int64, string, blob, vector<float32, 128> and so on."
    )
    expression = forms.CharField(
        required=False,
        label="Or an expression",
        widget=forms.TextInput({"class": "code"}),
        help_text="To fill it once from the other columns, as in price * 2. Only a computed column stays true.",
    )


class CommentForm(forms.Form):
    comment = forms.CharField(required=False, widget=forms.Textarea({"rows": 4}))


@page("tables/<name>/schema", "table-schema")
def schema(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = open_for_reading(request, caller, name, "describe")
    context: dict[str, Any] = {"fields": describe_fields(table.schema, table.masks, tagging.tags_in(table))}
    context |= {"key": primary_key(table.schema), "may_tag": tagging.may_tag(caller, table.ref)}
    context["tags_left"] = [each for each in tagging.list_tags(table) if not each.is_present]
    context["comment"] = comment_of(table.schema)
    embedded = {meaning.passage_column(table, each) for each in meaning.columns(table)}
    context["embeddable"] = [each for each in embeddable_columns(table) if each not in embedded]
    context["has_computed"] = bool(freshness.visible_columns(table))
    return render_tab(request, table, "Schema", "writes/schema.html", context)


@page("tables/<name>/schema/add", "column-new")
def add(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        schemas.add_column(table, **given)

    (table, back), form = open_to_alter(request, caller, name), NewColumnForm(submitted(request))
    return form_page(request, form, save, title=f"New column in {table.ref.name}", button="Add the column", back=back)


@page("tables/<name>/schema/rename", "column-rename")
def rename(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        columns.alter(table, [columns.Alteration(quote_column(column), rename=given["name"])])

    table, back = open_to_alter(request, caller, name)
    column = table.field(request.GET.get("column", "")).name
    form = NameForm(submitted(request), initial={"name": column})
    intro = "Masks follow the column. A row filter that uses the old name admits nothing until it is changed."
    return form_page(request, form, save, title=f"Rename the column {column}", intro=intro, button="Rename", back=back)


@page("tables/<name>/schema/comment", "comment")
def comment(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        columns.set_comment(table, field and quote_column(field.name), given["comment"].replace("\r\n", "\n"))

    table, back = open_to_alter(request, caller, name)
    field = table.field(request.GET["column"]) if "column" in request.GET else None
    form = CommentForm(submitted(request), initial={"comment": comment_of(field or table.schema)})
    title = f"Comment on the column {field.name}" if field else f"Comment on {table.ref.name}"
    intro = "Everyone who may read the table sees it, and so do their agents."
    return form_page(request, form, save, title=title, intro=intro, back=back)


@page("tables/<name>/schema/drop", "column-drop")
def drop(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table, back = open_to_alter(request, caller, name)
    column = table.field(request.GET.get("column", "")).name
    return confirm(
        request,
        title=f"Drop the column {column}?",
        consequence="Its values and indexes go from every row. Earlier versions keep them until they are vacuumed.",
        button="Drop the column",
        back=back,
        action=partial(columns.drop, table, [quote_column(column)]),
    )


@page("tables/<name>/schema/drop-key", "key-drop")
def drop_key(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table, back = open_to_alter(request, caller, name)
    if not (key := primary_key(table.schema)):
        return redirect(back)
    return confirm(
        request,
        title=f"Drop the primary key of {table.ref.name}?",
        consequence=f"Several rows may then have the same {' and '.join(key)}. No column or value is removed.",
        button="Drop the key",
        back=back,
        action=partial(columns.drop_primary_key, table),
    )


tabs = [Link("Schema", "table-schema", "columns-3", 30)]
