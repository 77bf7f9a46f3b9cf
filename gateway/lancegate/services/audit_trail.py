"""Reads the audit log."""

from datetime import datetime

from django.db.models import QuerySet

from lancegate.audit import log
from lancegate.audit.models import AuditEvent
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef, join_name, split_name
from lancegate.door import decisions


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
    return AuditEvent.objects.filter(**{key: value for key, value in conditions.items() if value}).order_by("-id")
