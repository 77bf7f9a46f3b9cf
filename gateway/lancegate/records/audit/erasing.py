"""The one change that an erasure makes to the audit log."""

from collections.abc import Sequence
from typing import Any

from django.db.models import F, Value
from django.db.models.functions import Concat, Replace

from lancegate.core.redaction import ERASED
from lancegate.records.audit.models import AuditEvent

_AT_ONCE = 500


def erase_keys(ids: Sequence[int]) -> None:
    """Replace a blob's key in ``key_value``, and where ``detail`` repeats it. No other field changes."""
    said: Any = Concat(Value(" = "), F("key_value"))
    for start in range(0, len(ids), _AT_ONCE):
        AuditEvent.objects.filter(id__in=ids[start : start + _AT_ONCE]).update(
            detail=Replace("detail", said, Value(f" = {ERASED}")), key_value=ERASED
        )
