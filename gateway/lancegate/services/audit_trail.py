"""Reads the audit log."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
from django.db.models import QuerySet

from lancegate.audit import log
from lancegate.audit.models import NOT_A_READ, AuditEvent
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef, join_name, split_name
from lancegate.door import decisions
from lancegate.services import exports

_TEXTS = ("user", "viewed_by", "action", "outcome", "table", "branch", "way_in", "address", "detail")
_EXPORTED = pa.schema(
    {"id": pa.int64(), "time": pa.timestamp("us", "UTC")}
    | dict.fromkeys(_TEXTS, pa.string())
    | dict.fromkeys(("version", "count"), pa.int64())
)
_EXPORTED_AT_ONCE = 5000


def search(
    caller: Caller,
    *,
    user: str = "",
    table: str = "",
    action: str = "",
    outcome: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
) -> QuerySet[AuditEvent]:
    """The records that match every condition given, newest first."""
    decisions.require_to_look(caller, Action.READ_AUDIT, "")
    log.flush()
    conditions = {
        "user": user,
        "table__in": table and {str(TableRef.parse(table)), join_name(split_name(table))},  # or a namespace
        "action": action,
        "outcome": outcome,
        "time__gte": since,
        "time__lt": until,
    }
    found = AuditEvent.objects.filter(**{key: value for key, value in conditions.items() if value}).order_by("-id")
    return found.filter(NOT_A_READ) if action and action != Action.SELECT else found  # SQLite needs it to use the index


def export(caller: Caller, format: str, **conditions: Any) -> exports.Export:
    """Every record that ``search`` finds, fetched a page at a time."""
    records = search(caller, **conditions).values(*_EXPORTED.names)
    decisions.note_read(caller, Action.READ_AUDIT, None, f"export {format}")

    def batches() -> Iterator[pa.RecordBatch]:
        rows = list(records[:_EXPORTED_AT_ONCE])
        while rows:
            yield pa.RecordBatch.from_pylist(list(map(dict, rows)), _EXPORTED)
            rows = list(records.filter(id__lt=rows[-1]["id"])[:_EXPORTED_AT_ONCE])

    return exports.export_rows(pa.RecordBatchReader.from_batches(_EXPORTED, batches()), format, "audit")
