"""Reads the audit log."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from uuid import UUID

import pyarrow as pa
from django.db.models import Q, QuerySet

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import At, TableRef, join_name, split_name
from lancegate.door.access import decisions
from lancegate.door.people import blob_names
from lancegate.door.reads import scanning
from lancegate.records.audit import log
from lancegate.records.audit.models import NOT_A_READ, AuditEvent
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Table
from lancegate.services.transfers import exports

_TEXTS = ("user", "viewed_by", "action", "outcome", "table", "branch", "way_in", "address", "detail")
_EXPORTED = pa.schema(
    {"id": pa.int64(), "time": pa.timestamp("us", "UTC")}
    | dict.fromkeys(_TEXTS, pa.string())
    | dict.fromkeys(("version", "count"), pa.int64())
    | dict.fromkeys(("result", "key", "column", "key_column", "key_value", "before", "after"), pa.string())
    | dict.fromkeys(("rows", "amends"), pa.int64())
)
_EXPORTED_AT_ONCE = 5000


def search(
    caller: Caller,
    *,
    user: str = "",
    table: str = "",
    action: str = "",
    outcome: str = "",
    result: str = "",
    key: UUID | None = None,
    column: str = "",
    key_column: str = "",
    key_value: str = "",
    key_version: int | None = None,
    key_branch: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
) -> QuerySet[AuditEvent]:
    """The records that match every condition given, newest first."""
    decisions.require_to_look(caller, Action.READ_AUDIT, "")
    log.flush()
    conditions = {
        "user": user,
        "result": result,
        "key": key,
        "action": action,
        "outcome": outcome,
        "time__gte": since,
        "time__lt": until,
    }
    found = AuditEvent.objects.filter(**{name: value for name, value in conditions.items() if value}).order_by("-id")
    # Skip a record whose reads all failed, as the failures have their own record.
    found = found.exclude(count=0, amends=None)
    record = registry.find_table(TableRef.parse(table)) if table else None
    if table:
        found = found.filter(_of_table(table, record))
    if column:
        found = found.filter(Q(column=column) | Q(column=None, detail__startswith=f"blob {column} where "))
    if key_column:
        point = (key_branch or None, key_version) if key_column == scanning.ROW_ID else (None, None)
        found = found.filter(_of_row(caller, record, blob_names.Key(key_column, key_value, *point), found))
    elif key_value:
        raise InvalidInput("Give key_column too.", field="key_column")
    return found.filter(NOT_A_READ) if action and action != Action.SELECT else found  # SQLite needs it to use the index


def _of_table(name: str, record: Table | None) -> Q:
    """Matches the records under this table or namespace name, and the table's records under its former names."""
    matches = Q(table__in={str(TableRef.parse(name)), join_name(split_name(name))})
    own, earlier = AuditEvent.objects.filter(table_id=record.id if record else None), ""
    while record and (last := own.filter(table__gt=earlier).order_by("table").values_list("table").first()):
        (earlier,) = last
        if earlier != record.full_name:
            until = own.filter(table=earlier).order_by("-id").values_list("id")[0][0]
            matches |= Q(Q(table_id=record.id) | Q(table_id=None), table=earlier, id__lte=until)
    return matches


def _of_row(caller: Caller, table: Table | None, asked: blob_names.Key, among: QuerySet[AuditEvent]) -> Q:
    keys = {asked}
    if table is not None:
        used = among.filter(key_column__isnull=False).order_by().values_list("key_column", "branch", "version")
        points = [(str(column), At(version, branch=branch or None)) for column, branch, version in used.distinct()]
        keys = blob_names.keys_of_row(caller, table, asked, points)
    matches = Q(pk=None)
    for key in keys:
        match = Q(key_column=key.column, key_value=key.value)
        if key.column != scanning.ROW_ID:  # a record with no key of its own has it in its detail
            match |= Q(
                key_column=None, detail__startswith="blob ", detail__endswith=f" where {key.column} = {key.value}"
            )
        if key.version is not None:  # a refusal has no version
            match &= Q(branch=key.branch or "", version=key.version) | Q(version=None)
        matches |= match
    return matches


def _as_exported(row: Any) -> dict[str, Any]:
    texts = {name: json.dumps(row[name], ensure_ascii=False) for name in ("before", "after") if row[name] is not None}
    return {**row, **texts, "key": row["key"] and str(row["key"])}


def export(caller: Caller, format: str, **conditions: Any) -> exports.Export:
    """Every record that ``search`` finds, fetched a page at a time."""
    records = search(caller, **conditions).values(*_EXPORTED.names)
    decisions.note_read(caller, Action.READ_AUDIT, None, f"export {format}")

    def batches() -> Iterator[pa.RecordBatch]:
        rows = list(records[:_EXPORTED_AT_ONCE])
        while rows:
            yield pa.RecordBatch.from_pylist(list(map(_as_exported, rows)), _EXPORTED)
            rows = list(records.filter(id__lt=rows[-1]["id"])[:_EXPORTED_AT_ONCE])

    return exports.export_rows(pa.RecordBatchReader.from_batches(_EXPORTED, batches()), format, "audit")
