"""Copies a large table's rows into another table in partitions, and commits them as one version.

Every partition opens both tables anew as the requester. All of them and the commit must find the rules that the copy
began with: otherwise its rows would be the result of no one statement.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.arrow import conforming, row_streams
from lancegate.core.arrow.columns import primary_key
from lancegate.core.caller import Caller
from lancegate.core.errors import ConcurrentModification, Conflict, TableNotFound
from lancegate.core.names import At, TableRef
from lancegate.door.access import commits, decisions, editing, incoming, metadata, rules
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.automation import job_targets
from lancegate.door.automation.work import Output, Plan, Work, by_fragments, discard, is_large
from lancegate.door.catalogs import lifecycle, locating, reserving, stores
from lancegate.door.catalogs.lifecycle import CreateMode
from lancegate.door.people import carrying
from lancegate.door.reads import scanning
from lancegate.door.writes import committing
from lancegate.door.writes.committing import Written
from lancegate.engine.format import file_versions
from lancegate.engine.snapshots import has_versions
from lancegate.engine.transfers import copies
from lancegate.engine.writes import datasets as engine_writes
from lancegate.engine.writes.unique_keys import RepeatedKey
from lancegate.records.catalog.models import Table
from lancegate.records.iam.evaluator import Decision

_DETAIL = "sql copy"
_LEGACY_KEYS = "in the legacy storage format, primary keys are checked as the rows are written."


@dataclass(frozen=True)
class NewTable:
    """The target of a CREATE TABLE. It has not been authorized yet."""

    caller: Caller
    ref: TableRef
    mode: CreateMode
    stable_row_ids: bool | None
    declared: pa.Schema | None = None  # as ``lifecycle.create_table`` takes it. Such a table gets no rows.


Target = OpenTable | NewTable


def is_worth_a_job(source: OpenTable) -> bool:
    return is_large(metadata.rows_for_planning(source))


def obstacle(source: OpenTable, target: Target, schema: pa.Schema) -> str | None:
    """Why rows of this schema cannot be copied in partitions."""
    if len(by_fragments(source)) < 2:
        return "the source's fragments make up only one partition."
    if not source.has_steady_rows:
        return "the source's row filter depends on the time or on chance."
    if not source.reads_history:
        return f"its partitions would read one version, which needs {Action.READ_HISTORY}."
    if source.record.catalog.read_only and source.has_fresh_rows():
        return "the source has fresh rows, which cannot be checkpointed in a read-only catalog."
    if isinstance(target, OpenTable):
        if primary_key(target.schema) and metadata.storage_version(target) == file_versions.LEGACY:
            return _LEGACY_KEYS
        has_hidden_keys = target.is_filtered and primary_key(target.schema)
        return "under a row filter, primary keys are checked while no other writer runs." if has_hidden_keys else None
    if target.mode is CreateMode.CREATE:
        return None
    if job_targets.find(target.ref) is None:
        return "the name belongs to a table that is only declared." if locating.exists(target.ref) else None
    if target.mode is not CreateMode.OVERWRITE:
        return None
    storage_version = metadata.storage_version(_to_replace(target))
    if copies.needs_newer_format(storage_version, schema):
        return "blobs need a newer storage format than the table has."
    return _LEGACY_KEYS if primary_key(schema) and storage_version == file_versions.LEGACY else None


def copy(source: OpenTable, target: Target, schema: pa.Schema, flows: carrying.Flows, work: Work) -> Written:
    """Coordinate the copy and commit it. ``schema`` is that of the rows that partitions pass to ``write_partition``."""
    source.expect(Action.SELECT)
    if isinstance(target, OpenTable):
        target.expect(Action.INSERT)
        return _into_existing(source, target, schema, flows, work, replaces=False)
    caller, ref = target.caller, target.ref
    decision = decisions.require(caller, Action.CREATE_TABLE, ref, detail="create")
    catalog = reserving.writable_catalog(caller, Action.CREATE_TABLE, ref)
    conforming.check_new_columns(schema)
    with reserving.holding_name(ref):
        if target.mode is not CreateMode.CREATE and job_targets.find(ref) is not None:
            if target.mode is CreateMode.EXIST_OK:
                return Written(metadata.look_up(ref)[1])
            return _into_existing(source, _to_replace(target), schema, flows, work, replaces=True)
        with reserving.new_table(caller, catalog, ref) as record:
            # A restarted job gets a new folder, since the superseded attempt may still delete this one.
            work.remember(unfinished_tables=[*work.notes.get("unfinished_tables", ()), str(record.id)])
            marks = {"id": str(record.id), "rules": rules.digest(decision), "is_new": True}
            plan = _split(source, schema, marks, None, bool(decision.row_filters), work)
            written = _fragments(work.partitions.gather("copying", 0.02, 0.95))
            work.progress("committing", 0.95)
            reopen_source(caller, plan)
            _reserved(target, plan)
            carrying.carry(record.id, flows)
            work.about_to_commit()
            stable = catalog.stable_row_ids if target.stable_row_ids is None else target.stable_row_ids
            location = stores.location_of(record)
            version = copies.create(
                location, _as_stored(schema), written, caller.user, settings.SPOOL, stable_row_ids=stable
            )
    return Written(version, inserted=copies.row_count(written))


def _to_replace(target: NewTable) -> OpenTable:
    return lifecycle.open_to_replace(target.caller, target.ref)


def _as_stored(schema: pa.Schema) -> pa.Schema:
    return conforming.target_schema(schema, schema)


def _into_existing(
    source: OpenTable, table: OpenTable, schema: pa.Schema, flows: carrying.Flows, work: Work, *, replaces: bool
) -> Written:
    plan = work.partitions.resume()
    if plan is None or (plan["target"], plan["columns"]) != (_marks(table), _columns_mark(schema)):
        plan = _split(source, schema, _marks(table), table, table.is_filtered, work)
    outputs = work.partitions.gather("copying", 0.02, 0.95)
    written, caller, may_be_committed = _fragments(outputs), table.caller, False
    try:
        work.progress("committing", 0.95)
        reopen_source(caller, plan)
        action, *also = table.actions
        at = At(branch=table.branch)
        table = open_table(caller, table.ref, action, at, also=also, unrestricted=replaces, detail=_DETAIL)

        def attempt(current: OpenTable) -> Written:
            nonlocal may_be_committed
            may_be_committed = False  # a retry means that the last attempt lost a race and committed nothing
            _expect_as_planned(current, plan)
            carrying.carry(current.id, flows)
            may_be_committed = True
            if replaces:
                version = copies.replace(
                    commits.snapshot(current), _as_stored(schema), written, caller.user, settings.SPOOL
                )
            else:
                version = copies.append(commits.snapshot(current), written, caller.user, settings.SPOOL)
            return Written(version, inserted=copies.row_count(written))

        return committing.apply(table, Change.REPLACE if replaces else Change.ROWS, attempt)
    except BaseException as error:
        if not may_be_committed or isinstance(error, ConcurrentModification | RepeatedKey):
            discard(table.id, table.branch, outputs)
        raise


def _split(
    source: OpenTable, schema: pa.Schema, marks: dict[str, Any], into: OpenTable | None, is_filtered: bool, work: Work
) -> Plan:
    source = scanning.drained(source)  # fresh rows are in no fragment, and in no pinned version
    pinned = {"table": str(source.ref), "id": str(source.id), "version": source.version, "branch": source.branch}
    plan: Plan = {"source": pinned | {"rules": source.rules_digest}, "target": marks}
    plan["columns"] = _columns_mark(schema)
    work.log(f"Reading version {source.version} of {source.ref}.")
    work.partitions.split(plan, by_fragments(source), into, is_filtered=is_filtered or source.is_filtered)
    return plan


def _fragments(outputs: list[Output]) -> list[copies.Fragment]:
    return [fragment for output in outputs for fragment in output["value"]]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _columns_mark(schema: pa.Schema) -> str:
    return _digest([(str(field), sorted((field.metadata or {}).items())) for field in schema])


def _marks(table: OpenTable) -> dict[str, Any]:
    layout = _digest(metadata.column_layout(table))
    return {"id": str(table.id), "rules": table.rules_digest, "layout": layout, "is_new": False}


def _changed(what: str) -> Conflict:
    return Conflict(f"{what} changed while the rows were copied, and nothing was written. Run the statement again.")


def _expect_same(ref: TableRef, table_id: object, rules_digest: str, planned: dict[str, Any]) -> None:
    if str(table_id) != planned["id"]:
        raise TableNotFound(f"The table {ref} was dropped or renamed meanwhile.")
    if rules_digest != planned["rules"]:
        raise _changed(f"The row filters or masks on {ref}")


def _expect_as_planned(table: OpenTable, plan: Plan) -> None:
    _expect_same(table.ref, table.id, table.rules_digest, plan["target"])
    if _marks(table) != plan["target"]:
        raise _changed(f"The columns of {table.ref}")


def _reserved(target: NewTable, plan: Plan) -> tuple[Table, Decision]:
    decision = decisions.require(target.caller, Action.CREATE_TABLE, target.ref, detail=_DETAIL)
    record = Table.objects.select_related("catalog").filter(full_name=str(target.ref)).first()
    _expect_same(target.ref, record and record.id, rules.digest(decision), plan["target"])
    assert record is not None
    return record, decision


def reopen_source(caller: Caller, plan: Plan) -> OpenTable:
    """The one version that every partition reads."""
    planned = plan["source"]
    at = At(planned["version"], branch=planned["branch"])
    source = open_table(caller, TableRef.parse(planned["table"]), Action.SELECT, at, detail=_DETAIL)
    _expect_same(source.ref, source.id, source.rules_digest, planned)
    return source


def write_partition(target: Target, plan: Plan, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Output:
    """The rows pass the checks that they would pass in an insert, an overwrite or a new table."""
    if _columns_mark(schema) != plan["columns"]:
        raise _changed("The query's columns")
    rows = pa.RecordBatchReader.from_batches(schema, batches)
    if isinstance(target, OpenTable):
        target.expect(Action.INSERT)
        _expect_as_planned(target, plan)
        written = editing.write_to_append(target, rows)
    elif plan["target"]["is_new"]:
        record, decision = _reserved(target, plan)
        vet = incoming.reference_vetter(target.caller, target.ref, record.catalog)
        typed = row_streams.conformed(rows, rows.schema, vet)
        checked = incoming.inside_filter(target.caller, target.ref, decision, typed)
        written = copies.write(stores.location_of(record), typed.schema, checked)
    else:
        table = _to_replace(target)
        _expect_as_planned(table, plan)
        written = editing.write_to_replace(table, rows)
    return Output(value=written, data_files=copies.data_files(written), indexes=[])


def remove_unfinished(notes: dict[str, Any]) -> None:
    """Delete the folders that an ended job reserved for a table but never committed to. No vacuum would find them."""
    reserved = Table.objects.filter(id__in=notes.get("unfinished_tables", ())).exclude(state=Table.State.PRESENT)
    for record in reserved:
        if not has_versions(location := stores.location_of(record)):
            engine_writes.remove(location)
            record.delete()
