"""Takes a dropped table through its stages in the trash. ``undrop`` checks the permissions."""

import json
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from lancegate.core.errors import Conflict, InvalidInput, LancegateError, TableNotFound, TableUnreadable, Throttled
from lancegate.core.names import NamespaceRef, TableRef, is_usable_part
from lancegate.core.processes import locks
from lancegate.door.catalogs import clones, polaris_entries, renaming, reserving, stores
from lancegate.engine.catalogs import trash as engine
from lancegate.engine.format.paths import BRANCHES
from lancegate.engine.storage.locations import Location
from lancegate.records.catalog import registry, roots
from lancegate.records.catalog.models import Catalog, DroppedTable, Namespace, Table

logger = logging.getLogger(__name__)

Stage = DroppedTable.Stage
MOVING_SECONDS = 5  # time limit for one round of copying files; the scheduler does the rest
_DESCRIBED = ("name", "origin", "needs_origin", "cascade_depth", "namespace_properties", "size", "dropped_by")


@dataclass(frozen=True)
class Cascade:
    """The drop of a namespace, which takes these tables together."""

    namespace: NamespaceRef
    tables: Collection[UUID]
    began_at: datetime


def entries() -> QuerySet[DroppedTable]:
    return DroppedTable.objects.select_related("table__catalog")


def slot_of(record: Table) -> engine.Slot:
    return engine.Slot(stores.root_of(record.catalog) / roots.TRASH_FOLDER, str(record.id))


def origin_of(entry: DroppedTable) -> Location:
    return stores.root_of(entry.table.catalog) / entry.origin


def _path_in_trash(table_id: UUID) -> str:
    return f"{roots.TRASH_FOLDER}/{table_id}"


@contextmanager
def holding(table_id: UUID, wait_seconds: float = 120) -> Iterator[DroppedTable]:
    """Hold a dropped table's write lock, and yield its current trash entry."""
    with locks.hold(f"table {table_id}", wait_seconds):
        if (entry := entries().filter(pk=table_id).first()) is None:
            raise TableNotFound("The table is no longer in the trash.")
        yield entry


def put(record: Table, user: str, cascade: Cascade | None) -> None:
    """Move a table to the trash, under its write lock. Once its name is removed, a failed move is retried later."""
    ref, location, now = record.ref, stores.location_of(record), timezone.now()
    around = list(map(str, ref.namespace.levels))
    properties = dict(Namespace.objects.filter(full_name__in=around).values_list("full_name", "properties"))
    entry = DroppedTable(
        table=record,
        name=ref.parts[1:],
        origin=record.path,
        needs_origin=bool(location.files.names(BRANCHES) or clones.readers(record)),
        cascade_depth=len(cascade.namespace.path) if cascade else None,
        namespace_properties=[properties.get(name, {}) for name in around],
        dropped_by=user,
        dropped_at=cascade.began_at if cascade else now,
        expires_at=now + timedelta(days=settings.TRASH_DAYS),
    )
    slot_of(record).prepare(location)
    try:
        with polaris_entries.removing(record), transaction.atomic():
            record.full_name, record.state = None, Table.State.DROPPED
            record.save(update_fields=["full_name", "state"])
            entry.save()
    except LancegateError:  # Polaris is down, or says no
        slot_of(record).clear()
        raise
    is_late = cascade is not None and (now - cascade.began_at).total_seconds() > MOVING_SECONDS
    with _retried_later(entry):
        take_in(entry, 0 if is_late else MOVING_SECONDS)


def take_in(entry: DroppedTable, seconds: float) -> None:
    record, slot = entry.table, slot_of(entry.table)
    if entry.stage != Stage.ARRIVING or not slot.take(stores.location_of(record), seconds):
        return
    entry.size = slot.size()
    described = {name: getattr(entry, name) for name in _DESCRIBED} | {"dropped_at": entry.dropped_at.isoformat()}
    slot.describe(described | {"reads_from": record.reads_from})
    set_stage(entry, Stage.KEPT, _path_in_trash(record.id))


@transaction.atomic
def set_stage(entry: DroppedTable, stage: Stage, path: str) -> None:
    entry.stage, entry.table.path = stage, path
    entry.table.save(update_fields=["path"])
    entry.save(update_fields=["stage", "size", "returning_as"])


def bring_back(entry: DroppedTable) -> None:
    """Finish an undrop. Hold the new name's lock and then the table's. If the name is refused, it is trashed again."""
    record, target = entry.table, returning_as(entry)
    if not (slot := slot_of(record)).give_back(stores.location_of(record)):
        set_stage(
            entry, *((Stage.ARRIVING, record.path) if slot.is_arriving() else (Stage.KEPT, _path_in_trash(record.id)))
        )
        raise Conflict(f"Another program made a table where {entry} was returning to. It is still in the trash.")
    try:
        reserving.check_name_free(record.catalog, target)
        with polaris_entries.adding(record.catalog, target, record.uri, record.properties), transaction.atomic():
            registry.give_name(record.catalog, target, record.path, Table.State.PRESENT, record.properties)
            _restore_namespaces(entry, target)
            renaming.share_rules(entry.ref, target)
            entry.delete()
    except (Conflict, InvalidInput):
        set_stage(entry, Stage.ARRIVING, record.path)
        take_in(entry, MOVING_SECONDS)
        raise


def rename(entry: DroppedTable, target: TableRef) -> None:
    """Rename a dropped table when its namespace is renamed, since the namespace's rules move too."""
    renaming.share_rules(entry.ref, target)
    if entry.cascade_depth is not None:
        entry.cascade_depth = max(entry.cascade_depth + len(target.path) - len(entry.ref.path), 1)
    inner = entry.namespace_properties[-len(target.path) :]
    entry.name, entry.namespace_properties = list(target.parts[1:]), [{}] * (len(target.path) - len(inner)) + inner
    entry.save(update_fields=["name", "cascade_depth", "namespace_properties"])


def returning_as(entry: DroppedTable) -> TableRef:
    return TableRef(entry.table.catalog.name, tuple(entry.returning_as[:-1]), entry.returning_as[-1])


def _restore_namespaces(entry: DroppedTable, target: TableRef) -> None:
    """Restore the properties of namespaces dropped with the table, and keep them from vanishing when next empty."""
    if entry.cascade_depth is None or target.path != entry.ref.path:
        return
    for depth, properties in enumerate(entry.namespace_properties, 1):
        if depth >= entry.cascade_depth:
            name = str(NamespaceRef(target.catalog, target.path[:depth]))
            found = Namespace.objects.filter(full_name=name, discovered=True, properties={})
            found.update(properties=properties, discovered=entry.table.catalog.is_polaris)


def purge(entry: DroppedTable) -> None:
    """Delete a dropped table's files and row. The caller must hold its write lock."""
    record, slot = entry.table, slot_of(entry.table)
    set_stage(entry, Stage.PURGING, record.path)
    if record.path == _path_in_trash(record.id):
        slot.clear()
    else:
        slot.destroy(stores.location_of(record))
    record.delete()


def finish_moves(catalog: Catalog) -> None:
    """Finish all moves to and from the trash, or raise, so that detaching the catalog leaves no table half moved."""
    unfinished = entries().filter(table__catalog=catalog, table__catalog__read_only=False).exclude(stage=Stage.KEPT)
    for each in list(unfinished):
        _tend(each)
    if moving := unfinished.first():
        raise Conflict(
            f"The files of the dropped table {moving} are still being moved. Try again later, "
            "or make the catalog read-only to leave them as they are."
        )


def tend() -> None:
    """Finish what a crash or a slow store left undone, and delete what has expired."""
    writable = entries().filter(table__catalog__read_only=False)
    for due in writable.filter(~Q(stage=Stage.KEPT) | Q(expires_at__lte=timezone.now())).order_by("dropped_at"):
        _tend(due)


def _tend(due: DroppedTable) -> None:
    with _retried_later(due), suppress(Throttled, TableNotFound):  # another process is handling it, or already has
        if due.stage == Stage.RETURNING:
            with reserving.holding_name(returning_as(due)), holding(due.pk, 0) as entry:
                if (entry.stage, entry.returning_as) == (due.stage, due.returning_as):
                    bring_back(entry)
        else:
            with holding(due.pk, 0) as entry:
                _advance(entry)


def _advance(entry: DroppedTable) -> None:
    now = timezone.now()
    if entry.stage == Stage.RETURNING:
        return
    needed = entries().filter(pk__in=[each.table.id for each in clones.readers(entry.table)], expires_at__gt=now)
    if entry.stage == Stage.PURGING or (entry.expires_at <= now and not needed.exists()):
        purge(entry)
    else:
        take_in(entry, 6 * MOVING_SECONDS)


@contextmanager
def _retried_later(entry: DroppedTable) -> Iterator[None]:
    try:
        yield
    except (LancegateError, OSError) as error:
        logger.warning("The dropped table %s is still %s: %s", entry, entry.stage, error)


def adopt(catalog: Catalog) -> None:
    """Register the tables in a root's trash. Their retention starts again, so that attaching deletes nothing."""
    with suppress(TableUnreadable, PermissionError):
        for name, content in engine.records(stores.root_of(catalog) / roots.TRASH_FOLDER):
            try:
                _adopt(catalog, UUID(name), content)
            except (ValueError, LookupError, TypeError, AttributeError, ValidationError, IntegrityError, InvalidInput):
                logger.warning("The trash of the catalog %s has a record that cannot be used: %s", catalog, name)


@transaction.atomic
def _adopt(catalog: Catalog, table_id: UUID, content: bytes) -> None:
    if Table.objects.filter(id=table_id).exists():
        return
    described = json.loads(content)
    reads_from = [[str(uri), version and int(version)] for uri, version in described["reads_from"] or ()]
    record = catalog.tables.create(
        id=table_id, path=_path_in_trash(table_id), state=Table.State.DROPPED, reads_from=reads_from
    )
    entry = DroppedTable(table=record, stage=Stage.KEPT, **{name: described[name] for name in _DESCRIBED})
    if not all(map(is_usable_part, entry.origin.split("/"))):  # untrusted: anyone who can write to the root can set it
        entry.origin, entry.needs_origin = f"{entry.ref.name}.lance", False
    entry.dropped_at = datetime.fromisoformat(described["dropped_at"])
    entry.expires_at = timezone.now() + timedelta(days=settings.TRASH_DAYS or 7)
    record.namespace_name = str(entry.ref.namespace)
    record.save(update_fields=["namespace_name"])
    entry.save()
