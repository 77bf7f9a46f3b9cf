"""Refuses a change that would break a view, and names the view."""

from collections.abc import Collection, Iterable
from uuid import UUID

from lancegate.core.errors import Conflict, InvalidInput, TableExists
from lancegate.core.names import TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.records.catalog.models import Catalog
from lancegate.records.views import registry
from lancegate.records.views.models import Source, View


def _names(view_ids: Iterable[UUID]) -> str:
    """The names of these views, joined by commas, without those that are in the trash."""
    return ", ".join(sorted({str(name) for each in view_ids if (name := registry.name_now(each))}))


def check_name_free(ref: TableRef) -> None:
    if registry.plain(ref):
        raise TableExists(f"The view {ref} already has that name.", field="name")


def check_none_read(some_id: UUID, ref: TableRef, besides: Collection[UUID] = ()) -> None:
    """Refuse to drop a table or view that views read, except views in ``besides``, which are dropped with it."""
    if names := _names(view.id for view in registry.made_from(some_id) if view.id not in besides):
        raise Conflict(f"{ref} cannot be dropped while views read it. Drop {names} first.")


def check_columns_unread(some_id: UUID, columns: Collection[str], *, to_rename: bool = False) -> None:
    for column in columns:
        sources = (each for each in registry.direct_readers(some_id) if each.is_searched or not to_rename)
        if names := _names(each.view_id for each in sources if any(now == column for _, now in each.columns)):
            raise Conflict(f"Views need the column {column!r} as it is. Drop or replace {names} first.")


def check_columns_free(table: OpenTable, columns: Collection[str], *, to_rename: bool = False) -> None:
    """Refuse to drop or change columns that a view needs. A plain rename is allowed, since views follow it."""
    if (view := registry.by_id(table.id)) and (own := sorted(set(view.columns) & set(columns))):
        raise InvalidInput(f"The column {own[0]!r} comes from the query of the materialized view {table.ref}.")
    if table.branch is None:
        check_columns_unread(table.id, columns, to_rename=to_rename)


def check_not_materialized(table: OpenTable) -> None:
    """Refuse to add an ordinary column to a materialized view, since no refresh would fill it."""
    if registry.by_id(table.id):
        raise InvalidInput(f"{table.ref} is a materialized view. Only a generated column can be added to it.")


def check_catalog_unread(catalog: Catalog) -> None:
    """Refuse to detach a catalog that has plain views, which would be lost, or whose tables outside views read.

    Its own materialized views come back with their tables.
    """
    own = catalog.tables.values("id")
    outside = Source.objects.filter(source_id__in=own).exclude(view_id__in=own).values_list("view_id", flat=True)
    if names := _names([*catalog.views.values_list("id", flat=True), *outside]):
        raise Conflict(f"The catalog {catalog.name!r} cannot be detached while views need it. Drop {names} first.")


def check_model_unused(model: str) -> None:
    views = View.objects.exclude(models_used=[]).only("models_used")
    if names := _names(each.id for each in views if model in each.models_used):
        raise Conflict(f"The model {model!r} cannot be removed while views use it. Drop {names} first.")
