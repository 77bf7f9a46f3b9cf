"""The one change that an erasure makes to the audit log."""

from collections.abc import Sequence

from django.db import transaction

from lancegate.core.processes import locks
from lancegate.records.audit import digests, sealing
from lancegate.records.audit.models import AuditEvent

_AT_ONCE = 200


def erase_keys(ids: Sequence[int]) -> None:
    """Take the blob's key out of each record, in a way that its seal allows."""
    for start in range(0, len(ids), _AT_ONCE):
        with locks.hold(sealing.LOCK), transaction.atomic():
            for record in list(AuditEvent.objects.filter(id__in=ids[start : start + _AT_ONCE]).values(*digests.FIELDS)):
                AuditEvent.objects.filter(id=record["id"]).update(**digests.erased(record))
