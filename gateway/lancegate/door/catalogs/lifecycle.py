"""Creates, renames and drops tables."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import StrEnum

import pyarrow as pa
from django.conf import settings
from django.db import transaction

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow import conforming, row_streams
from lancegate.core.arrow.columns import widened
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, TableNotFound, TableUnreadable
from lancegate.core.guards import State
from lancegate.core.names import TableRef
from lancegate.core.processes import locks
from lancegate.door.access import commits, decisions, incoming, metadata
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.blobs import disk_cache
from lancegate.door.catalogs import clones, locating, polaris_entries, renaming, reserving, stores, trash
from lancegate.door.derived import view_guards
from lancegate.door.people import carrying
from lancegate.door.versions import protection
from lancegate.door.writes import committing, idempotency, row_writes, table_states
from lancegate.engine.catalogs import discovery
from lancegate.engine.snapshots import has_versions
from lancegate.engine.writes import datasets as engine
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Table


class CreateMode(StrEnum):
    CREATE = "create"
    EXIST_OK = "exist_ok"
    OVERWRITE = "overwrite"


@dataclass(frozen=True)
class Created:
    version: int
    is_new: bool


def create_table(
    caller: Caller,
    ref: TableRef,
    rows: pa.RecordBatchReader,
    mode: CreateMode = CreateMode.CREATE,
    *,
    stable_row_ids: bool | None = None,
    properties: Mapping[str, str] | None = None,
    ingest: bool = False,
    declared: pa.Schema | None = None,
    flows: carrying.Flows = (),
) -> Created:
    """Create a table. Overwriting keeps its id and history. ``ingest`` is as for ``incoming.reference_vetter``.

    ``declared`` is the schema of an empty table whose computed columns have been checked. Such declarations in the
    schema of ``rows`` are ignored. ``flows`` names the source columns of rows that come from other tables.
    """

    def overwrite(current: OpenTable) -> committing.Written:
        carrying.carry(current.id, flows)
        return row_writes.replace_rows(current, rows, schema, ingest=ingest)

    schema = computed.undeclared(widened(rows.schema)) if declared is None else declared
    decision = decisions.require(caller, Action.CREATE_TABLE, ref, detail="create")
    catalog = reserving.writable_catalog(caller, Action.CREATE_TABLE, ref)
    conforming.check_new_columns(rows.schema)
    with reserving.holding_name(ref):
        if earlier := idempotency.earlier_write(caller):
            return Created(earlier.version, is_new=earlier.version == 1)
        if mode is not CreateMode.CREATE and locating.exists(ref):
            try:
                if mode is CreateMode.EXIST_OK:
                    return Created(metadata.look_up(ref)[1], is_new=False)
                written = committing.apply(open_to_replace(caller, ref), Change.REPLACE, overwrite, can_redo=False)
                return Created(written.version, is_new=False)
            except TableNotFound:  # it was only declared, or has just been dropped
                reserving.withdraw(ref)
        vet = incoming.reference_vetter(caller, ref, catalog, ingest)
        typed = row_streams.conformed(rows, schema, vet)
        with reserving.new_table(caller, catalog, ref, properties) as record:
            carrying.carry(record.id, flows)
            version = engine.create(
                stores.location_of(record),
                typed.schema,
                incoming.inside_filter(caller, ref, decision, typed),
                author=caller.user,
                stable_row_ids=catalog.stable_row_ids if stable_row_ids is None else stable_row_ids,
                ingest=ingest,
                spool_folder=settings.SPOOL,
            )
    return Created(version, is_new=True)


def open_to_replace(caller: Caller, ref: TableRef) -> OpenTable:
    return open_table(caller, ref, Action.DROP_TABLE, also=[Action.CREATE_TABLE], unrestricted=True, detail="overwrite")


def identity(caller: Caller, ref: TableRef) -> State:
    """Identify the table, even if unreadable, that a drop or rename would act on. Only for callers who may drop it."""
    if not decisions.may(caller, Action.DROP_TABLE, ref):
        return table_states.identity(None)
    locating.exists(ref)  # registers a table that another program has just written
    record = registry.find_table(ref)
    return table_states.identity(record.id if record else None)


@contextmanager
def removing_name(caller: Caller, ref: TableRef, change: Change, detail: str) -> Iterator[Table]:
    """Hold the table's write lock and yield its record, for a drop or a rename. Works for unreadable tables too."""
    with ExitStack() as held:
        try:
            table = open_table(caller, ref, Action.DROP_TABLE, unrestricted=True, detail=detail)
        except (TableUnreadable, TableNotFound) as error:
            record = registry.find_table(ref)
            is_lost = change is Change.REMOVE and record is not None and record.lost_at is not None
            if record is None or not (
                isinstance(error, TableUnreadable) or record.state == Table.State.DECLARED or is_lost
            ):
                raise
            if not is_lost or record.catalog.is_polaris:  # forgetting a table changes no storage
                reserving.writable_catalog(caller, Action.DROP_TABLE, ref)
            held.enter_context(locks.hold(f"table {record.id}"))
            table_id = record.id
            caller.expects.check(table_states.identity(table_id), State(table_states.VERSION))
        else:
            table_id = held.enter_context(commits.write_lock(table, change)).id
        own = Table.objects.select_related("catalog").filter(id=table_id, full_name=str(ref)).first()
        if own is None:
            raise TableNotFound(f"The table {ref} was dropped or renamed meanwhile.")
        if change is Change.REMOVE:
            check_not_protected(caller, own)
        yield own


def check_not_protected(caller: Caller, record: Table) -> None:
    if record.state != Table.State.MISSING and protection.is_protected(record.id):
        decisions.refuse(caller, Action.DROP_TABLE, record.ref, "It is protected. Lift its protection first.")


def drop_table(caller: Caller, ref: TableRef, *, purge: bool = False, cascade: trash.Cascade | None = None) -> None:
    """Move the table to the trash or, with ``purge``, delete its files. One whose files are missing is forgotten."""
    purge = purge or not settings.TRASH_DAYS
    if cascade is None and decisions.may(caller, Action.DROP_TABLE, ref, unrestricted=True) and locating.exists(ref):
        clones.discover_clones(registry.get_catalog(ref.catalog))  # slow, so before the write lock
    with removing_name(caller, ref, Change.REMOVE, "drop and purge" if purge else "drop") as record:
        view_guards.check_none_read(record.id, ref, cascade.tables if cascade else ())
        location = stores.location_of(record)
        if record.state == Table.State.MISSING:
            if has_versions(location):
                raise Conflict(f"The files of {ref} have just come back. Nothing was dropped.")
            with polaris_entries.removing(record):
                return registry.free_name(record)
        clones.check_none_depend(record, cascade.tables if cascade else (), for_good=purge)
        if not purge and has_versions(location):
            trash.put(record, caller.user, cascade)
        else:
            with polaris_entries.removing(record):
                # Before the table's first version, other programs may have used its suffixless folder as a namespace.
                if has_versions(location) or not any(discovery.find_tables(location)):
                    engine.remove(location)
                record.delete()
        disk_cache.tidy()


def rename_table(caller: Caller, ref: TableRef, target: TableRef) -> None:
    """No file moves. The policy statements and webhooks that name the table exactly go with it."""
    decisions.require(caller, Action.CREATE_TABLE, target, detail=f"rename from {ref}")
    if target.catalog != ref.catalog:
        raise InvalidInput("A table cannot be renamed into another catalog. Clone it there instead.", field="name")
    with reserving.holding_name(target), removing_name(caller, ref, Change.RENAME, f"rename to {target}") as record:
        reserving.claim_name(record.catalog, target)
        with polaris_entries.renaming(record, target), transaction.atomic():
            record.full_name, record.namespace_name = str(target), str(target.namespace)
            record.save(update_fields=["full_name", "namespace_name"])
            registry.ensure_namespaces(record.catalog, [target.namespace])
            renaming.follow_table(ref, target)
