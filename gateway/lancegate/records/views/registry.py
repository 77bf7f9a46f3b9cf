"""Looks views up, and knows which view reads what. It checks no permission."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from uuid import UUID

from django.db.models import QuerySet

from lancegate.core.expressions.quoting import quote_name, quote_string
from lancegate.core.names import NamespaceRef, TableRef, join_name, split_name
from lancegate.core.processes import changes
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Catalog
from lancegate.records.jobs import owners
from lancegate.records.views.models import Source, View


def _loaded() -> QuerySet[View]:
    return View.objects.select_related("catalog").prefetch_related("sources")


@changes.cached_until_change
def by_id(view_id: UUID) -> View | None:
    """The view with this id. The row is cached and shared, so load your own copy to change it."""
    return _loaded().filter(id=view_id).first()


@changes.cached_until_change
def plain(ref: TableRef) -> View | None:
    return _loaded().filter(catalog__name=ref.catalog, name=stored_name(ref), dropped_at=None).first()


def find(ref: TableRef) -> View | None:
    """The view of either kind that has this name."""
    return plain(ref) or (by_id(table.id) if (table := registry.find_table(ref)) else None)


def stored_name(ref: TableRef) -> str:
    return join_name(ref.parts[1:])


def plain_ref(view: View) -> TableRef:
    """The name of a plain view, or the one that it was dropped under."""
    assert view.catalog is not None
    *path, name = split_name(str(view.name))
    return TableRef(view.catalog.name, tuple(path), name)


def name_now(some_id: UUID) -> TableRef | None:
    """The current name of the table or view with this id. None if it has been dropped."""
    if name := owners.name_now(some_id):
        return TableRef.parse(name)
    view = by_id(some_id)
    return plain_ref(view) if view and not view.is_materialized and view.dropped_at is None else None


def plain_views() -> QuerySet[View]:
    return View.objects.filter(name__isnull=False, dropped_at=None).select_related("catalog")


def plain_within(catalog: Catalog, ref: NamespaceRef, *, dropped: bool = False) -> list[View]:
    rows = _loaded().filter(catalog=catalog, dropped_at__isnull=not dropped).order_by("name")
    return [each for each in rows if plain_ref(each).path[: len(ref.path)] == ref.path]


def direct_readers(some_id: UUID) -> list[Source]:
    """The ``Source`` rows of the views that read this table or view directly, including views in the trash."""
    return list(Source.objects.filter(source_id=some_id).select_related("view__catalog"))


def made_from(some_id: UUID) -> list[View]:
    """Every view that reads this table or view, directly or through others, each after those that it reads.

    Views that are in the trash are among them.
    """
    found: dict[UUID, View] = {}
    order: TopologicalSorter[UUID] = TopologicalSorter()
    waiting = [some_id]
    while waiting:
        for source in direct_readers(waiting.pop()):
            order.add(source.view_id, source.source_id)
            if source.view_id not in found:
                found[source.view_id] = source.view
                waiting.append(source.view_id)
    return [found[each] for each in order.static_order() if each in found]


def tables_read(view: View) -> Iterator[UUID]:
    """The tables that its query opens, through any plain views."""
    return tables_behind(view.sources.all())


def tables_behind(sources: Iterable[Source]) -> Iterator[UUID]:
    for source in sources:
        inner = by_id(source.source_id)
        yield from tables_read(inner) if inner and not inner.is_materialized else [source.source_id]


def sql_name(ref: TableRef) -> str:
    return ".".join(part if part.isascii() and part.isidentifier() else quote_name(part) for part in ref.parts)


def definition(view: View) -> str:
    """Its query, with the names that its sources have now."""
    edits = [
        (start, end, now, alias)
        for source in view.sources.all()
        if (now := name_now(source.source_id)) and str(now) != source.written
        for start, end, alias in source.mentions
    ]
    text = view.query
    for start, end, now, alias in sorted(edits, key=lambda edit: -edit[0]):
        name = quote_string(str(now)) if alias is None else sql_name(now) + alias
        text = text[:start] + name + text[end:]
    return text
