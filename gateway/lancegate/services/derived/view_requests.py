"""What the API, the console and SQL ask of a view, whichever kind it is."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import AlreadyExists, InvalidInput
from lancegate.core.names import NamespaceRef, TableRef, check_new_part
from lancegate.door.access import decisions
from lancegate.door.catalogs import lifecycle, listings
from lancegate.door.derived import view_freshness, views
from lancegate.records.views import registry
from lancegate.services.sql import running
from lancegate.services.sql.messages import Request


def create(
    caller: Caller,
    ref: TableRef,
    query: str,
    *,
    materialized: bool = False,
    replace: bool = False,
    options: Mapping[str, Any] | None = None,
    with_data: bool = True,
    place: NamespaceRef | None = None,
) -> UUID | None:
    """Short names in the query are looked up in ``place``, or else beside the view. Returns the job that fills it."""
    view_freshness.refresh_options(dict(options or {}))
    pairs = ", ".join(f"{name} = {'NULL' if value is None else value}" for name, value in (options or {}).items())
    head = "CREATE MATERIALIZED VIEW" if materialized else "CREATE OR REPLACE VIEW" if replace else "CREATE VIEW"
    ending = "" if with_data or not materialized else "\nWITH NO DATA"
    settings = f" WITH ({pairs})" if pairs else ""
    sql = f"{head} {registry.sql_name(ref)}{settings} AS {query.rstrip().rstrip(';')}{ending}"
    result = running.run(Request(caller, sql, namespace=place or ref.namespace), wait=lambda report: False)
    result.file.close()
    return result.report.job_id


def _is_materialized(caller: Caller, ref: TableRef, materialized: bool | None) -> bool:
    decisions.check(caller, Action.DROP_TABLE, ref, unrestricted=True, detail="view")
    decisions.note_read(caller, Action.DROP_TABLE, ref, "look up the view")
    return views.named(ref, materialized=materialized).is_materialized


def drop(caller: Caller, ref: TableRef, *, materialized: bool | None = None, purge: bool = False) -> None:
    if _is_materialized(caller, ref, materialized):
        return lifecycle.drop_table(caller, ref, purge=purge)
    views.drop_plain(caller, ref)


def change(
    caller: Caller,
    ref: TableRef,
    target: TableRef,
    options: dict[str, Any],
    query: str | None = None,
    place: NamespaceRef | None = None,
) -> None:
    """Set the view's refresh options, replace its query and rename it. The name is checked before anything is saved."""
    view_freshness.refresh_options(options)
    if target != ref:
        _check_new_name(caller, ref, target)
    if options:
        view_freshness.set_options(caller, ref, options)
    if query is not None:
        create(caller, ref, query, replace=True, place=place)
    if target != ref:
        rename(caller, ref, target)


def _check_new_name(caller: Caller, ref: TableRef, target: TableRef) -> None:
    decisions.check(caller, Action.CREATE_TABLE, target, detail=f"rename from {ref}")
    check_new_part(target.name, "view")
    if target.catalog != ref.catalog:
        raise InvalidInput("A view cannot be renamed into another catalog.", field="name")
    listings.check_namespace(caller, target.namespace)
    if views.is_taken(target):
        raise AlreadyExists(f"There is already a table or view {target}.", field="name")


def rename(caller: Caller, ref: TableRef, target: TableRef, *, materialized: bool | None = None) -> None:
    (lifecycle.rename_table if _is_materialized(caller, ref, materialized) else views.rename_plain)(caller, ref, target)
