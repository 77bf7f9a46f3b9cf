"""Makes, renames and drops views, and decides who may read one.

A view shares its namespace with tables, and policies name it as they name a table.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

import pyarrow as pa
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.arrow import comments, conforming
from lancegate.core.arrow.columns import widened
from lancegate.core.caller import Caller
from lancegate.core.errors import ColumnNotFound, Forbidden, InvalidInput, TableExists, TableNotFound
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.door.catalogs import listings, locating, polaris_entries, renaming, reserving, stores
from lancegate.door.derived import view_guards
from lancegate.door.people import carrying, labels
from lancegate.door.writes import idempotency
from lancegate.engine.writes import datasets
from lancegate.records.catalog.models import Catalog, Namespace, Table
from lancegate.records.catalog.registry import ensure_namespaces
from lancegate.records.iam import evaluator
from lancegate.records.iam.principals import principal_of
from lancegate.records.iam.statements import Statement
from lancegate.records.jobs import owners
from lancegate.records.lineage.models import DetachedTable
from lancegate.records.views import registry
from lancegate.records.views.models import Source, View


@dataclass(frozen=True)
class Draft:
    """A view whose query has been planned with its maker's rights. Nothing of it is saved yet."""

    view: View
    sources: Sequence[Source]
    flows: carrying.Flows  # used only by a materialized view


def require_to_read(caller: Caller, view: View, ref: TableRef, *, unrestricted: bool = False) -> None:
    """Authorize reading a plain view. Its tables are authorized when opened, and rules apply only to them.

    So a filter or mask on the view's name is enforced only if it also covers each of those tables. Otherwise this fails
    closed.
    """
    decision = decisions.evaluate(caller, Action.SELECT, ref, unrestricted=unrestricted)
    if not decision.allowed:
        decisions.refuse(caller, Action.SELECT, ref, decision.reason, "view")
    sources = [name for each in view.sources.all() if (name := registry.name_now(each.source_id))]
    rules = [each for each in decision.statements if each.masks or (each.row_filter and decision.row_filters)]
    is_passed_on = rules and all(rule.covers(source.parts) for rule in rules for source in sources)
    if not (decision.is_unrestricted or is_passed_on) or _misses_a_tag(view, decision.statements):
        reason = "A row filter or a mask cannot apply to a plain view. Put it on the view's tables."
        decisions.refuse(caller, Action.SELECT, ref, reason, "view")
    decisions.note_read(caller, Action.SELECT, ref, "view")


def _misses_a_tag(view: View, statements: Sequence[Statement]) -> bool:
    """Whether one of these masks a tag that a table of the view has, and does not cover that table."""
    return any(
        tag in rule.tag_masks and not rule.covers(name.parts)
        for rule in statements
        if rule.tag_masks
        for table_id in registry.tables_read(view)
        if (name := registry.name_now(table_id))
        for _, tag in labels.tags_of(table_id)
    )


def named(ref: TableRef, *, materialized: bool | None = None) -> View:
    """Find a view or raise. The error reveals whether it exists, so authorize the caller first."""
    view = registry.find(ref)
    if view is None or materialized not in (None, view.is_materialized):
        kind = "materialized view" if materialized else "view"
        other = "" if view is None else f" It is a {'materialized' if view.is_materialized else 'plain'} view."
        raise TableNotFound(f"There is no {kind} {ref}.{other}")
    return view


def usable(caller: Caller, within: NamespaceRef | None) -> list[tuple[TableRef, View]]:
    """The views of both kinds that the caller may use, at any depth, in order of name."""
    decisions.note_read(caller, listings.LIST, within, "views")
    if within is not None:
        listings.check_namespace(caller, within)
    rows = list(View.objects.filter(dropped_at=None).select_related("catalog").prefetch_related("sources"))
    owners.load_table_names({each.id for each in rows})
    names = (registry.name_now(each.id) if each.is_materialized else registry.plain_ref(each) for each in rows)
    principal, start = principal_of(caller), within.parts if within else ()
    found = [
        (ref, view)
        for ref, view in zip(names, rows, strict=True)
        if ref and ref.namespace.parts[: len(start)] == start and evaluator.may_use(principal, ref)
    ]
    return sorted(found, key=lambda each: str(each[0]))


def _save(caller: Caller, draft: Draft, *, replacing: bool = False) -> None:
    owners.give_to(caller, draft.view)
    with transaction.atomic():
        draft.view.save(force_update=replacing)
        Source.objects.filter(view=draft.view).delete()
        for source in draft.sources:
            source.view = draft.view
            source.save()


def create_plain(caller: Caller, ref: TableRef, draft: Draft, *, replace: bool = False) -> None:
    decisions.require(caller, Action.CREATE_TABLE, ref, detail="create view")
    catalog, view = reserving.writable_catalog(caller, Action.CREATE_TABLE, ref), draft.view
    with reserving.holding_name(ref), locks.hold("views"):
        view.catalog, view.name = catalog, registry.stored_name(ref)
        if not (replace and (old := registry.plain(ref))):
            _claim_name(catalog, ref)
            return _save(caller, draft)
        decisions.require(caller, Action.DROP_TABLE, ref, unrestricted=True, detail="replace view")
        readers = {each.id: each for each in registry.made_from(old.id)}
        if any(source.source_id in (old.id, *readers) for source in draft.sources):
            raise InvalidInput(f"The view {ref} would read itself.")
        if any(each.is_materialized for each in readers.values()):  # their refresh would copy what this caller chose
            for table in map(registry.name_now, registry.tables_behind(draft.sources)):
                decisions.require(caller, Action.SELECT, table, unrestricted=True, detail="replace a copied view")
        view_guards.check_columns_unread(old.id, set(old.columns) - set(view.columns))
        view.id, view.created_at = old.id, old.created_at
        view.comments = {name: text for name, text in old.comments.items() if name in ("", *view.columns)}
        with transaction.atomic():
            _save(caller, draft, replacing=True)
            View.objects.filter(id__in=readers).update(reflects=None)


def _claim_name(catalog: Catalog, ref: TableRef) -> None:
    reserving.claim_name(catalog, ref)
    if not catalog.is_polaris:  # a namespace that was only discovered on disk would vanish with its last table
        Namespace.objects.filter(full_name=str(ref.namespace)).update(discovered=False)


def create_materialized(caller: Caller, ref: TableRef, draft: Draft, schema: pa.Schema) -> int:
    """It has no rows until it is refreshed. Returns its table's version."""
    decisions.require(caller, Action.CREATE_TABLE, ref, detail="create materialized view")
    catalog = reserving.writable_catalog(caller, Action.CREATE_TABLE, ref)
    conforming.check_new_columns(schema)
    with reserving.holding_name(ref):
        if earlier := idempotency.earlier_write(caller):
            return earlier.version
        with reserving.new_table(caller, catalog, ref) as record:
            draft.view.id, draft.view.tried_at = record.id, timezone.now()
            _save(caller, draft)
            carrying.carry(record.id, draft.flows)
            return datasets.create(
                stores.location_of(record),
                pa.schema(map(conforming.writable_field, widened(schema))),
                [],
                author=caller.user,
                stable_row_ids=catalog.stable_row_ids,
                ingest=False,
                spool_folder=settings.SPOOL,
            )


def discard_unfilled(view_id: UUID) -> None:
    """Undo the making of a materialized view whose first refresh has failed."""
    with locks.hold(f"table {view_id}"):
        record = Table.objects.select_related("catalog").filter(id=view_id, state=Table.State.PRESENT).first()
        unfilled = View.objects.filter(id=view_id, refreshed_at=None)
        if record and unfilled.exists() and not registry.direct_readers(view_id):
            with polaris_entries.removing(record):
                datasets.remove(stores.location_of(record))
                record.delete()
            unfilled.delete()


@contextmanager
def _changing(caller: Caller, ref: TableRef, detail: str, action: Action = Action.DROP_TABLE) -> Iterator[View]:
    decisions.require(caller, action, ref, unrestricted=True, detail=detail)
    reserving.writable_catalog(caller, action, ref)
    with locks.hold("views"):
        yield View.objects.get(id=named(ref, materialized=False).id)


def set_comment(caller: Caller, ref: TableRef, column: str | None, text: str | None) -> None:
    """Set the comment on a column of a plain view, or on the view if ``column`` is None. No text removes it."""
    with _changing(caller, ref, "comment", Action.ALTER_TABLE) as view:
        comments.check(text)
        name = ""
        if column is not None:
            alike = [each for each in view.columns if each.lower() == column.lower()]
            if (name := column if column in alike or len(alike) != 1 else alike[0]) not in view.columns:
                raise ColumnNotFound(f"There is no column {column[:200]!r} in {ref}.")
        view.comments = {key: each for key, each in (view.comments | {name: text}).items() if each}
        view.save(update_fields=["comments"])


def drop_plain(caller: Caller, ref: TableRef, together: Collection[UUID] = (), at: datetime | None = None) -> None:
    """Move a plain view to the trash, where it is kept for as long as a table is."""
    with _changing(caller, ref, "drop view") as view:
        view_guards.check_none_read(view.id, ref, together)
        view.dropped_at = at or timezone.now()
        view.save(update_fields=["dropped_at"])


def undrop_plain(caller: Caller, ref: TableRef) -> None:
    """Bring back the view that was last dropped under this name."""
    decisions.require(caller, Action.DROP_TABLE, ref, unrestricted=True, detail="undrop view")
    decisions.require(caller, Action.CREATE_TABLE, ref, detail="undrop view")
    catalog = reserving.writable_catalog(caller, Action.CREATE_TABLE, ref)
    with reserving.holding_name(ref):
        dropped = catalog.views.filter(name=registry.stored_name(ref), dropped_at__gt=_expired_before())
        if (view := dropped.order_by("dropped_at").last()) is None:
            raise TableNotFound(f"The trash holds no view {ref}.")
        if not Namespace.objects.filter(full_name=str(ref.namespace)).exists():
            decisions.require(caller, Action.CREATE_NAMESPACE, ref.namespace, detail="undrop view")
            ensure_namespaces(catalog, [ref.namespace])
        _claim_name(catalog, ref)
        view.dropped_at = None
        view.save(update_fields=["dropped_at"])


def undrop_with(caller: Caller, catalog: Catalog, ref: NamespaceRef, dropped_at: datetime) -> list[TableRef]:
    """Restore the plain views that a cascading drop removed at that time, skipping taken or forbidden names."""
    back = []
    for view in registry.plain_within(catalog, ref, dropped=True):
        if view.dropped_at == dropped_at:
            with suppress(Forbidden, TableExists):
                undrop_plain(caller, registry.plain_ref(view))
                back.append(registry.plain_ref(view))
    return back


def rename_plain(caller: Caller, ref: TableRef, target: TableRef) -> None:
    decisions.require(caller, Action.CREATE_TABLE, target, detail=f"rename from {ref}")
    if target.catalog != ref.catalog:
        raise InvalidInput("A view cannot be renamed into another catalog.", field="name")
    with reserving.holding_name(target), _changing(caller, ref, f"rename to {target}") as view:
        assert view.catalog is not None
        _claim_name(view.catalog, target)
        with transaction.atomic():
            view.name = registry.stored_name(target)
            view.save(update_fields=["name"])
            renaming.follow_table(ref, target)


def is_taken(ref: TableRef) -> bool:
    return registry.plain(ref) is not None or locating.exists(ref)


def _expired_before() -> datetime:
    return timezone.now() - timedelta(days=settings.TRASH_DAYS)


def remove_leftovers() -> None:
    """Delete plain views that have expired in the trash, and materialized views whose table is gone for good."""
    View.objects.filter(dropped_at__lte=_expired_before()).delete()
    orphans = View.objects.filter(name=None).exclude(id__in=Table.objects.values("id"))
    orphans.exclude(id__in=DetachedTable.objects.values("table_id")).delete()
