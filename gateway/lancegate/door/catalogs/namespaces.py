"""Creates, renames and drops namespaces. One with an empty path is a catalog, as it is to the Namespace clients."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import (
    Conflict,
    InvalidInput,
    NamespaceExists,
    NamespaceNotEmpty,
    NamespaceNotFound,
    TableNotFound,
)
from lancegate.core.guards import State
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, TableRef, check_new_part
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.door.catalogs import (
    catalogs,
    clones,
    lifecycle,
    locating,
    polaris_entries,
    renaming,
    reserving,
    stores,
    trash,
)
from lancegate.door.catalogs.lifecycle import CreateMode
from lancegate.door.derived import view_guards, views
from lancegate.engine.catalogs import discovery
from lancegate.engine.writes import datasets
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Catalog, Namespace, Table
from lancegate.records.iam.renames import check_nothing_lifted
from lancegate.records.views.registry import plain_ref, plain_within, stored_name

Named = TypeVar("Named", NamespaceRef, TableRef)


def create_namespace(
    caller: Caller, ref: NamespaceRef, mode: CreateMode = CreateMode.CREATE, properties: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Create a namespace and return its properties. Overwriting one drops everything in it."""
    if not ref.path:
        _create_catalog(caller, ref, mode)
        return {}
    decisions.require(caller, Action.CREATE_NAMESPACE, ref, detail="create")
    catalog = reserving.writable_catalog(caller, Action.CREATE_NAMESPACE, ref)
    with locks.hold(f"namespaces {ref.catalog}"):
        existing = Namespace.objects.filter(full_name=str(ref)).first()
        if existing is None:
            locating.check_namespace_name(ref.path[-1])
            reserving.check_namespace(catalog, ref.parent)
        elif mode is CreateMode.CREATE:
            raise NamespaceExists(f"The namespace {ref} already exists.", field="name")
        elif mode is CreateMode.EXIST_OK:
            return dict(existing.properties)
        else:
            decisions.require(caller, Action.DROP_NAMESPACE, ref, detail="overwrite")
            _empty(caller, catalog, ref, cascade=True, is_kept=True)
        _save(catalog, ref, properties or {})
    return dict(properties or {})


def _create_catalog(caller: Caller, ref: NamespaceRef, mode: CreateMode) -> None:
    try:
        catalogs.attach(caller, ref.catalog)
    except NamespaceExists:
        if mode is CreateMode.CREATE:
            raise
        if mode is CreateMode.OVERWRITE:
            catalog = reserving.writable_catalog(caller, Action.DROP_NAMESPACE, ref)
            with locks.hold(f"namespaces {ref.catalog}"):
                _empty(caller, catalog, ref, cascade=True)


def _save(catalog: Catalog, ref: NamespaceRef, properties: Mapping[str, str]) -> None:
    """In a Polaris catalog, a namespace lasts only as long as Polaris has it."""
    polaris_entries.add_namespace(catalog, ref, properties)
    values = {"catalog": catalog, "parent_name": str(ref.parent), "properties": dict(properties)}
    Namespace.objects.update_or_create(full_name=str(ref), defaults={**values, "discovered": catalog.is_polaris})


def drop_namespace(caller: Caller, ref: NamespaceRef, *, cascade: bool = False, missing_ok: bool = False) -> None:
    """With ``cascade``, the caller must be allowed to drop each thing inside, or nothing is dropped."""
    decisions.require(caller, *((Action.DROP_NAMESPACE, ref) if ref.path else (Action.MANAGE_CATALOGS,)), detail="drop")
    _check_not_default(ref)
    with locks.hold(f"namespaces {ref.catalog}"):
        try:
            catalog = reserving.writable_catalog(caller, Action.DROP_NAMESPACE, ref)
            reserving.check_namespace(catalog, ref)
        except NamespaceNotFound:
            if missing_ok:
                return
            raise
        _empty(caller, catalog, ref, cascade=cascade)
        if ref.path:
            _forget(catalog, [ref])
        else:
            catalogs.detach(caller, ref.catalog)


def _check_not_default(ref: NamespaceRef) -> None:
    if ref in (registry.with_default(NamespaceRef(ref.catalog)), NamespaceRef(DEFAULT_CATALOG)):
        raise Conflict(f"{ref} holds the tables that name no other place, and always exists.")


def _contents(catalog: Catalog, ref: NamespaceRef) -> tuple[list[Namespace], list[Table]]:
    """What lies inside at any depth: namespaces from the outermost, and tables with clones before their sources."""
    locating.catch_up(catalog, ref)
    depth, prefix = len(ref.parts), {"full_name__startswith": f"{ref}."}  # this match ignores letter case on SQLite
    inner = catalog.namespaces.filter(**prefix).exclude(full_name=str(catalog.default_place))
    tables = catalog.tables.filter(**prefix, state__in=registry.NAMED)
    return (
        sorted((each for each in inner if each.ref.parts[:depth] == ref.parts), key=lambda each: each.ref.parts),
        sorted((each for each in tables if each.ref.parts[:depth] == ref.parts), key=lambda t: -t.sources.count()),
    )


def state(caller: Caller, ref: NamespaceRef) -> State:
    """The state of everything that a drop would remove. It is a constant for a caller who may not drop it."""
    if not decisions.may(caller, Action.DROP_NAMESPACE, ref):
        return State("namespace")
    catalog = registry.get_catalog(ref.catalog)
    return _state(catalog, ref, *_contents(catalog, ref))


def _state(catalog: Catalog, ref: NamespaceRef, inner: list[Namespace], tables: list[Table]) -> State:
    named = [(str(each.ref), each.id) for each in tables]
    named += [(str(plain_ref(each)), each.id) for each in plain_within(catalog, ref)]
    return State("namespace", ref, [each.ref for each in inner], sorted(named))


def _require_for_all(caller: Caller, ref: NamespaceRef, inner: list[Namespace], tables: Iterable[TableRef]) -> None:
    """Refuse unless the caller may drop everything inside. The error names nothing, as that may be hidden from them."""
    if not all(decisions.may(caller, Action.DROP_TABLE, each, unrestricted=True) for each in tables):
        reason = f"It needs {Action.DROP_TABLE}, and {Action.SELECT} with no filter or mask, on every table inside."
        decisions.refuse(caller, Action.DROP_NAMESPACE, ref, reason)
    if not all(decisions.may(caller, Action.DROP_NAMESPACE, each.ref) for each in inner):
        decisions.refuse(caller, Action.DROP_NAMESPACE, ref, "It is not allowed on every namespace inside.")


def _empty(caller: Caller, catalog: Catalog, ref: NamespaceRef, *, cascade: bool, is_kept: bool = False) -> None:
    """Drop everything in the namespace. Every reason to refuse is checked before anything is dropped."""
    inner, tables = _contents(catalog, ref)
    caller.expects.check(_state(catalog, ref, inner, tables))
    plain = {view.id: plain_ref(view) for view in plain_within(catalog, ref)}
    if (inner or tables or plain) and not cascade:
        raise NamespaceNotEmpty(f"The namespace {ref} is not empty. Drop what it holds first, or ask for a cascade.")
    names = {table.id: table.ref for table in tables} | plain
    _require_for_all(caller, ref, inner, names.values())
    going = trash.Cascade(ref, set(names), timezone.now())
    for each_id, name in names.items():
        view_guards.check_none_read(each_id, name, going.tables)
    emptied = [each.ref for each in inner] + [ref] * (bool(ref.path) and not is_kept)
    polaris_entries.check_nothing_else(catalog, emptied, {table.ref for table in tables})
    clones.discover_clones(catalog)
    for table in tables:
        lifecycle.check_not_protected(caller, table)
        clones.check_none_depend(table, going.tables, for_good=not settings.TRASH_DAYS)
    for name in plain.values():
        views.drop_plain(caller, name, going.tables, going.began_at)
    for table in tables:
        with suppress(TableNotFound):
            lifecycle.drop_table(caller, table.ref, cascade=going)
    for each in inner:
        decisions.require(caller, Action.DROP_NAMESPACE, each.ref, detail="drop")
    _forget(catalog, [each.ref for each in reversed(inner)])


def _forget(catalog: Catalog, refs: list[NamespaceRef]) -> None:
    root = stores.root_of(catalog)
    recorded = set() if catalog.is_polaris else set(discovery.find_namespaces(root))
    for ref in refs:
        polaris_entries.remove_namespace(catalog, ref)
    with transaction.atomic():
        for ref in refs:
            catalog.namespaces.filter(full_name=str(ref)).delete()
        if listed := {str(ref) for ref in refs if ref.path in recorded}:
            catalog.refresh_from_db(from_queryset=Catalog.objects.select_for_update())
            catalog.dropped_namespaces = sorted(listed.union(catalog.dropped_namespaces))
            catalog.save(update_fields=["dropped_namespaces"])
    for ref in refs:
        datasets.remove_if_empty(root / "/".join(ref.path))


def rename_namespace(caller: Caller, ref: NamespaceRef, target: NamespaceRef) -> None:
    """Rename everything inside, table by table, once the caller is known to be allowed each step."""
    decisions.require(caller, Action.DROP_NAMESPACE, ref, detail=f"rename to {target}")
    decisions.require(caller, Action.CREATE_NAMESPACE, target, detail=f"rename from {ref}")
    if not (ref.path and target.path) or ref.catalog != target.catalog or ref in target.levels:
        raise InvalidInput("A namespace can only get a name in its own catalog, and outside itself.", field="name")
    _check_not_default(ref)
    locating.check_namespace_name(target.path[-1])
    catalog = reserving.writable_catalog(caller, Action.DROP_NAMESPACE, ref)

    def moved(name: Named) -> Named:
        return replace(name, path=(*target.path, *name.path[len(ref.path) :]))

    with locks.hold(f"namespaces {ref.catalog}"):
        inner, tables = _contents(catalog, ref)
        caller.expects.check(_state(catalog, ref, inner, tables))
        reserving.check_namespace(catalog, ref)
        reserving.check_namespace(catalog, target.parent)
        if Namespace.objects.filter(full_name=str(target)).exists():
            raise NamespaceExists(f"The namespace {target} already exists.", field="name")
        dropped = [each for each in trash.entries().filter(table__catalog=catalog) if ref in each.ref.namespace.levels]
        plain, dropped_views = plain_within(catalog, ref), plain_within(catalog, ref, dropped=True)
        named = [*(table.ref for table in tables), *map(plain_ref, plain)]
        _require_for_all(caller, ref, inner, [*named, *(each.ref for each in dropped)])
        old = [Namespace.objects.get(full_name=str(ref)), *inner]
        new = [moved(each.ref) for each in old]
        names = {name: moved(name) for name in named}
        if not (
            all(decisions.may(caller, Action.CREATE_NAMESPACE, each) for each in new)
            and all(decisions.may(caller, Action.CREATE_TABLE, each) for each in names.values())
        ):
            decisions.refuse(caller, Action.CREATE_NAMESPACE, target, "Not everything inside may be created there.")
        for name in names:
            check_new_part(name.name, "table")
        check_nothing_lifted(ref, target, renaming.within(ref.parts, target.parts), [*names, *(e.ref for e in dropped)])
        for each, name_there in zip(old, new, strict=True):
            _save(catalog, name_there, each.properties)
        with transaction.atomic():
            renaming.begin_namespace(ref, target)
            for entry in dropped:
                trash.rename(entry, moved(entry.ref))
            for view in dropped_views:
                view.name = stored_name(moved(plain_ref(view)))
                view.save(update_fields=["name"])
        for table in tables:
            lifecycle.rename_table(caller, table.ref, names[table.ref])
        for name in map(plain_ref, plain):
            views.rename_plain(caller, name, names[name])
        renaming.finish_namespace(ref, target)
        _forget(catalog, [each.ref for each in reversed(old)])
