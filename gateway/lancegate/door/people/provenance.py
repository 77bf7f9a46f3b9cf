"""What a table was made from, and what was made from it. A table that the caller may not use is left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from django.db.models import Q

from lancegate.core.actions import Action
from lancegate.core.names import TableRef
from lancegate.door.access import decisions, metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.people import labels
from lancegate.records.catalog.models import Clone
from lancegate.records.iam import evaluator
from lancegate.records.iam.principals import principal_of
from lancegate.records.jobs import owners
from lancegate.records.lineage.models import DeadLetterSource, Origin
from lancegate.records.views import registry as views
from lancegate.records.views.models import Source

_ORIGINS = {Origin.Kind.CLONE.value: "deep clone", Origin.Kind.QUERY.value: "query"}


class Relative(NamedTuple):
    table: TableRef
    how: str
    is_plain_view: bool


class ColumnSource(NamedTuple):
    column: str
    table: TableRef
    source_column: str  # the column's name when its values were copied
    inherits_masks: bool


@dataclass(frozen=True)
class Provenance:
    made_from: list[Relative]
    made_into: list[Relative]
    columns: list[ColumnSource]


def of(table: OpenTable) -> Provenance:
    table.expect(Action.SELECT)
    links = set(_links(table.id))
    owners.load_table_names({each for link in links for each in link[:2]})
    return Provenance(
        _relatives(table, ((source, how) for made, source, how in links if made == table.id)),
        _relatives(table, ((made, how) for made, source, how in links if source == table.id)),
        _columns(table),
    )


def _links(table_id: UUID) -> Iterator[tuple[UUID, UUID, str]]:
    """What was made, from what, and how."""
    touching = Q(table_id=table_id) | Q(source_id=table_id)
    for made, source, kind in Origin.objects.filter(touching).values_list("table_id", "source_id", "kind"):
        yield made, source, _ORIGINS[kind]
    for model, how in ((Clone, "shallow clone"), (DeadLetterSource, "dead letters")):
        yield from ((*pair, how) for pair in model.objects.filter(touching).values_list("table_id", "source_id"))
    read = Source.objects.filter(Q(view_id=table_id) | Q(source_id=table_id))
    for made, source, name in read.values_list("view_id", "source_id", "view__name"):
        yield made, source, "view" if name else "materialized view"


def _relatives(table: OpenTable, found: Iterable[tuple[UUID, str]]) -> list[Relative]:
    principal = principal_of(table.caller)
    named = ((views.name_now(some_id), how, owners.name_now(some_id) is None) for some_id, how in found)
    known = [Relative(ref, how, is_view) for ref, how, is_view in named if ref and evaluator.may_use(principal, ref)]
    return sorted(known, key=lambda each: (str(each.table), each.how))


def _columns(table: OpenTable) -> list[ColumnSource]:
    """The sources of the table's columns, limited to source tables that the caller may select from."""
    if not (origins := labels.origins_of(table.id)):
        return []
    view = metadata.column_lineage(table)
    names = {each: views.name_now(each) for each in {origin.source_id for origin in origins}}
    known = {each: ref for each, ref in names.items() if ref and decisions.may(table.caller, Action.SELECT, ref)}
    places = {field.name: place for place, field in enumerate(view.fields)}
    found = [
        ColumnSource(name, known[origin.source_id], origin.source_column, origin.inherits_masks)
        for origin in origins
        if origin.source_id in known
        for name in places.keys() & view.lineage.names_for(origin.column, view.fields)[0]
    ]
    return sorted(found, key=lambda each: (places[each.column], str(each.table), each.source_column))
