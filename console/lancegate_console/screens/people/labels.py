"""A column's tags, and what a table was made from and made into."""

from functools import partial
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.door.people import provenance, tagging
from lancegate.records.iam.statements import checked_tag
from lancegate_console.navigation import Link
from lancegate_console.pages import confirm, form_page, page, submitted
from lancegate_console.table_pages import latest_address, open_for_reading, render_tab


class TagsForm(forms.Form):
    tags = forms.CharField(required=False, help_text="Separated by commas, as in pii, finance.")


@page("tables/<name>/schema/tags", "column-tags")
def column_tags(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    def save(given: dict[str, Any]) -> None:
        wanted = list(map(checked_tag, given["tags"].replace(",", " ").split()))
        for tag in sorted(set(present) - set(wanted)):  # remove first, as a new tag may mask the column for the caller
            tagging.unset_tag(caller, table.ref, [column], tag, table.at)
        for tag in sorted(set(wanted) - set(present)):
            tagging.set_tag(caller, table.ref, [column], tag, table.at)

    table, column = open_for_reading(request, caller, name, "column tags"), request.GET.get("column", "")
    present = [each.tag for each in tagging.list_tags(table) if each.column == column]
    form = TagsForm(submitted(request), initial={"tags": ", ".join(present)})
    intro = (
        "A policy can mask every column that has a tag. A tag holds in all versions and branches, and passes to each "
        "column that is made from this one. If you take it off here, those keep it."
    )
    back = latest_address(table, "table-schema")
    return form_page(request, form, save, title=f"Tags of the column {column[:200]}", intro=intro, back=back)


@page("tables/<name>/lineage", "table-lineage")
def lineage(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table = open_for_reading(request, caller, name, "lineage")
    may_lift = decisions.may(caller, Action.ALTER_TABLE, table.ref, unrestricted=True)
    context = {"found": provenance.of(table), "may_lift": may_lift}
    return render_tab(request, table, "Lineage", "people/lineage.html", context)


@page("tables/<name>/lineage/drop-masks", "inherited-masks-drop")
def drop_inherited_masks(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    table, column = open_for_reading(request, caller, name, "lineage"), request.GET.get("column", "")
    return confirm(
        request,
        title=f"Drop the masks that {column[:200]} inherits?",
        consequence="Those who may read this table then see the column, even if what it was made from is masked for "
        "them. Masks on the column itself, and on its tags, stay.",
        button="Drop the masks",
        back=latest_address(table, "table-lineage"),
        action=partial(tagging.drop_inherited_masks, caller, table.ref, [column], table.at),
    )


tabs = [Link("Lineage", "table-lineage", "git-fork", 55)]
