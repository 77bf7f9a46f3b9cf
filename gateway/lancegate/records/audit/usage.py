"""Counts requests by route and by user. Each process adds its counts to the database every few seconds."""

import threading
from bisect import bisect_left
from collections import defaultdict
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from django.db import DatabaseError, InterfaceError, connection, transaction
from django.utils import timezone

from lancegate.core.caller import SYSTEM_USER
from lancegate.core.processes import repeating
from lancegate.records.audit import traffic
from lancegate.records.audit.models import AuditEvent, Usage

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)  # seconds
FLUSH_SECONDS = 5
IN_USE = timedelta(minutes=10)  # how long after someone's last request spare processes are kept
KEPT = timedelta(days=35)

_ADD_TIMING = """
    INSERT INTO audit_routetiming (route, status, bucket, requests, seconds) VALUES (%s, %s, %s, %s, %s)
    ON CONFLICT (route, status, bucket) DO UPDATE SET
    requests = audit_routetiming.requests + excluded.requests, seconds = audit_routetiming.seconds + excluded.seconds"""
_ADD_USAGE = """
    INSERT INTO audit_usage (hour, "user", requests, seconds, size, refused) VALUES (%s, %s, %s, %s, %s, %s)
    ON CONFLICT (hour, "user") DO UPDATE SET
    requests = audit_usage.requests + excluded.requests, seconds = audit_usage.seconds + excluded.seconds,
    size = audit_usage.size + excluded.size, refused = audit_usage.refused + excluded.refused"""

# For each route, status, bucket and user: requests, seconds and bytes.
Counts = defaultdict[tuple[str, int, int, str], list[Any]]

_lock = threading.Lock()
_flushing = threading.Lock()  # a reader's flush waits for counts that another flush is still writing
_unflushed: Counts = defaultdict(lambda: [0, 0.0, 0])


def note(route: str, user: str, status: int, seconds: float, size: int = 0) -> None:
    """Count one request. ``user`` is empty if there is none. The blob route calls this, so it must be cheap."""
    with _lock:
        counts = _unflushed[route, status, bisect_left(BUCKETS, seconds), user]
        counts[0] += 1
        counts[1] += seconds
        counts[2] += size


def keep_flushing() -> None:
    """Start the thread that flushes the counts. Each process that serves requests calls this."""
    repeating.start("usage", flush, FLUSH_SECONDS)


def flush() -> None:
    with _flushing:
        _flush()


def _flush() -> None:
    traffic.flush()
    with _lock:
        taken = sorted(_unflushed.items())
        _unflushed.clear()
    if not taken:
        return
    hour = connection.ops.adapt_datetimefield_value(timezone.now().replace(minute=0, second=0, microsecond=0))
    by_user = [
        (hour, user, *counts, counts[0] * (status == HTTPStatus.TOO_MANY_REQUESTS))
        for (_, status, _, user), counts in taken
        if user
    ]
    try:
        # Rows are written in sorted order, or two processes could deadlock.
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.executemany(_ADD_TIMING, [(*key[:3], *counts[:2]) for key, counts in taken])
            cursor.executemany(_ADD_USAGE, sorted(by_user))
    except (DatabaseError, InterfaceError):  # keep the counts for the next flush
        connection.close()
        with _lock:
            for key, counts in taken:
                _unflushed[key] = [earlier + later for earlier, later in zip(counts, _unflushed[key], strict=True)]


def is_in_use() -> bool:
    """Whether a user has done anything lately, on any machine."""
    return AuditEvent.objects.filter(time__gt=timezone.now() - IN_USE).exclude(user__in=("", SYSTEM_USER)).exists()


def remove_expired() -> None:
    Usage.objects.filter(hour__lt=timezone.now() - KEPT).delete()
