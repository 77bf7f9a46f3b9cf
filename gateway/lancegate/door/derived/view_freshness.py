"""Which versions of its sources a materialized view reflects, and whether they have changed since."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.core.paging import Page, take_page
from lancegate.door.access import decisions, metadata, refreshing
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import views
from lancegate.door.lsm import backlogs
from lancegate.records.catalog.models import Table
from lancegate.records.iam.principals import principal_of
from lancegate.records.jobs import owners
from lancegate.records.lsm.models import WatchedTable
from lancegate.records.views import registry
from lancegate.records.views.models import View

Mark = dict[str, Any]

MAX_INTERVAL_SECONDS = 366 * 86_400
_UNTOLD = "The last refresh failed. Only those who may read all of its tables may see why."


def mark_of(source: OpenTable) -> Mark:
    """Identify a source's version. Its time tells it from the same number in a restored or recreated table."""
    written_at = metadata.summary(source).written_at.isoformat()
    return {"id": str(source.id), "branch": source.branch, "version": source.version, "written_at": written_at}


def as_it_was(source: OpenTable, mark: Mark) -> OpenTable | None:
    """Open the source at the marked version. None if that version is gone, or the caller may not read it."""
    if not source.reads_history and source.version != mark["version"]:
        return None
    try:
        earlier = source.moved_to(At(mark["version"], branch=source.branch))
    except LancegateError:
        return None
    return earlier if mark_of(earlier) == mark else None


def is_fresh(view: View) -> bool:
    """Whether nothing has been written to the view or its sources since its last refresh."""
    if view.reflects is None:
        return False
    marks: list[Mark] = [*view.reflects, {"id": str(view.id), "branch": None, "version": view.version}]
    ids = [UUID(mark["id"]) for mark in marks]
    records = Table.objects.select_related("catalog").filter(state=Table.State.PRESENT).in_bulk(ids)
    try:
        return all(
            key in records and metadata.latest_version(records[key], mark["branch"]) == mark["version"]
            for key, mark in zip(ids, marks, strict=True)
        ) and not any(backlogs.backlog(each).rows for each in WatchedTable.objects.filter(table_id__in=ids))
    except LancegateError:
        return False


@dataclass(frozen=True)
class Described:
    """A view as one caller may see it. ``query`` is None unless they may select from it."""

    ref: TableRef
    is_materialized: bool
    query: str | None
    place: NamespaceRef  # the namespace in which the query's short names are resolved
    columns: list[str]
    sources: list[str]
    maker: str
    created_at: datetime
    renamed_columns: dict[str, str]  # from the query's name for a source's column to its name now
    # The remaining fields are None for a plain view.
    auto_refresh: bool | None = None
    interval_seconds: float | None = None
    is_fresh: bool | None = None
    refreshed_at: datetime | None = None
    error: str | None = None


def describe(caller: Caller, ref: TableRef, *, materialized: bool | None = None) -> Described:
    is_maker = (found := registry.find(ref)) is not None and owners.owns(caller, found)
    action = Action.CREATE_TABLE if is_maker and not decisions.may(caller, Action.SELECT, ref) else Action.SELECT
    decisions.check(caller, action, ref, "describe view")
    decisions.note_read(caller, action, ref, "describe view")
    view = views.named(ref, materialized=materialized)
    return _described(caller, ref, View.objects.filter(id=view.id).first() or view)


def list_views(caller: Caller, within: NamespaceRef | None, *, after: str, limit: int) -> Page[Described]:
    later = (each for each in views.usable(caller, within) if str(each[0]) > after)
    page = take_page(later, limit, lambda each: each[0])
    return Page(described(caller, page.items), page.next_after)


def described(caller: Caller, found: list[tuple[TableRef, View]]) -> list[Described]:
    """Describe views that ``views.usable`` returned."""
    return [_described(caller, ref, view) for ref, view in found]


def _described(caller: Caller, ref: TableRef, view: View) -> Described:
    is_shown = owners.owns(caller, view) or decisions.may(caller, Action.SELECT, ref)
    sources = list(view.sources.all()) if is_shown else []
    state: dict[str, Any] = {}
    if view.is_materialized:
        state = {"auto_refresh": view.auto_refresh, "interval_seconds": view.interval_seconds}
        state |= {"is_fresh": is_fresh(view), "refreshed_at": view.refreshed_at}
        if view.error:  # it may quote a source's value
            state["error"] = view.error if _reads_all_sources(caller, view) else _UNTOLD
    return Described(
        ref,
        view.is_materialized,
        registry.definition(view) if is_shown else None,
        NamespaceRef.parse(view.place),
        view.columns if is_shown else [],
        sorted(str(registry.name_now(each.source_id) or each.written) for each in sources),
        view.user,
        view.created_at,
        {written: now for each in sources for written, now in each.columns if written != now},
        **state,
    )


def may_refresh(caller: Caller, ref: TableRef) -> bool:
    """Whether the caller could refresh the view. Use it only to choose which controls to show."""
    view, may_write = registry.find(ref), any(decisions.may(caller, each, ref) for each in refreshing.ALLOWED_BY)
    return view is not None and view.is_materialized and may_write and _reads_all_sources(caller, view)


def _reads_all_sources(caller: Caller, view: View) -> bool:
    names = map(registry.name_now, registry.tables_read(view))
    return all(name is None or decisions.may(caller, Action.SELECT, name, unrestricted=True) for name in names)


def refresh_options(given: dict[str, Any]) -> dict[str, Any]:
    """A view's fields, from the options as LanceDB names them."""
    options = dict(given)
    fields = {}
    if "auto_refresh_enabled" in options:
        if not isinstance(enabled := options.pop("auto_refresh_enabled"), bool):
            raise InvalidInput("auto_refresh_enabled is true or false.", field="auto_refresh_enabled")
        fields["auto_refresh"] = enabled
    if "auto_refresh_interval_seconds" in options:
        seconds = fields["interval_seconds"] = options.pop("auto_refresh_interval_seconds")
        if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds <= MAX_INTERVAL_SECONDS):
            message = f"auto_refresh_interval_seconds is a number above 0, up to {MAX_INTERVAL_SECONDS}."
            raise InvalidInput(message, field="auto_refresh_interval_seconds")
    if options:
        known = "auto_refresh_enabled and auto_refresh_interval_seconds"
        raise InvalidInput(f"A materialized view has no option {min(options)[:100]!r}. Its options are {known}.")
    return fields


def set_options(caller: Caller, ref: TableRef, given: dict[str, Any]) -> None:
    """Set a view's refresh options. The caller must be its maker or an admin, and later refreshes run as them."""
    table = refreshing.open_to_refresh(caller, ref)
    view = View.objects.get(id=table.id)
    if not (owners.owns(caller, view) or principal_of(caller).is_admin):
        table.refuse("Only its maker or an admin may change how a view refreshes.")
    owners.give_to(caller, view)
    fields = refresh_options(given) | {"failures": 0}
    for name, value in fields.items():
        setattr(view, name, value)
    view.save(update_fields=[*fields, "user", "user_id", "key_id"])
