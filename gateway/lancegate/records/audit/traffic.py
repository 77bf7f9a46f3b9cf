"""Counts the bytes that the blob gateway serves, for the console's chart. A crash may lose the last few seconds."""

import threading

from django.db import DatabaseError, connection
from django.db.models import F
from django.utils import timezone

from lancegate.records.audit.models import Traffic

_lock = threading.Lock()
_unflushed = 0


def served(size: int) -> None:
    global _unflushed
    with _lock:
        _unflushed += size


def flush() -> None:
    if size := _unflushed:
        hour = timezone.now().replace(minute=0, second=0, microsecond=0)
        try:
            Traffic.objects.get_or_create(hour=hour)
            Traffic.objects.filter(hour=hour).update(size=F("size") + size)
        except DatabaseError:  # the bytes wait for the next flush
            connection.close()
        else:
            served(-size)
