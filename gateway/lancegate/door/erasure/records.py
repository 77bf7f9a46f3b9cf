"""Takes erased values out of the server's own database."""

import sqlite3
import tempfile
from base64 import b64decode
from collections.abc import Collection
from contextlib import closing
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import connection
from django.db.models import Q, QuerySet

from lancegate.core.arrow.spools import PREFIX
from lancegate.core.redaction import ERASED
from lancegate.door.writes import idempotency
from lancegate.engine.erasure.values import Values
from lancegate.engine.storage.locations import Location
from lancegate.records.audit import erasing
from lancegate.records.audit.models import AuditEvent
from lancegate.records.derived.models import FailedValue, FragmentStates
from lancegate.records.jobs.models import ACTIVE, Delivery, Event, Job, LogLine, Partition, Split
from lancegate.records.sinks.models import Sink
from lancegate.records.upkeep.models import Health
from lancegate.records.views.models import View


def scrub_audit_log(values: Values, ids: Collection[UUID], names: Collection[str]) -> int:
    """Erase the blob keys in audit records that hold an erased value, and return the number of such records."""
    former = list(AuditEvent.objects.filter(table_id__in=ids).values_list("table", flat=True).distinct())
    own = Q(table_id__in=ids) | Q(table__in=names) | Q(table_id=None, table__in=former)  # a refusal has only a name
    records = AuditEvent.objects.filter(own, detail__startswith="blob ")
    found = []
    for number, column, key, detail in records.values_list("id", "key_column", "key_value", "detail").iterator():
        if key is None:  # older records have the key only in the detail
            column, _, key = detail.partition(" where ")[2].partition(" = ")
        if key != ERASED and ((str(column).casefold(), key) in values.keys or values.scrub(key) != key):
            found.append(number)
    erasing.erase_keys(found)
    return len(found)


def scrub_the_rest(values: Values, literals: Collection[str], ids: Collection[UUID]) -> None:
    """Scrub the other records. Those of other tables lose only the filter's literals, as row values may be common."""
    for model in (FailedValue, FragmentStates, Health):  # these are worked out again
        model.objects.filter(table_id__in=ids).delete()
    idempotency.erase_replies(ids)
    asked, ended = Values([text for text in values.texts if text in literals]), Job.objects.exclude(state__in=ACTIVE)
    _scrub_jobs(values, ended.filter(table_id__in=ids))
    _scrub_jobs(asked, ended.exclude(table_id__in=ids))
    _scrub(values, View.objects.filter(id__in=ids), "error")
    _scrub(values, Sink.objects.filter(table_id__in=ids), "error")
    for delivery in Delivery.objects.filter(event=Event.JOB_FAILED):
        if (error := values.scrub((data := delivery.payload["data"])["error"])) != data["error"]:
            data["error"] = error
            delivery.save(update_fields=["payload"])


def _scrub_jobs(values: Values, jobs: QuerySet[Job]) -> None:
    if not values.texts:
        return
    for job in jobs.filter(options__has_key="parameters"):  # the bound parameters of a SQL statement
        if any(values.are_in(b64decode(packed)) for packed in job.options["parameters"].values()):
            jobs.filter(pk=job.pk).update(options=job.options | {"parameters": {}})
    _scrub(values, jobs, "options", "result", "error", "notes")
    _scrub(values, LogLine.objects.filter(job__in=jobs), "text")
    _scrub(values, Split.objects.filter(job__in=jobs), "plan")
    _scrub(values, Partition.objects.filter(split__job__in=jobs), "input", "error")


def _scrub(values: Values, rows: QuerySet[Any], *fields: str) -> None:
    found = ((key, old, values.scrub(old)) for key, *old in rows.values_list("pk", *fields).iterator())
    for key, old, new in [each for each in found if each[1] != each[2]]:
        rows.filter(pk=key).update(**{name: now for name, was, now in zip(fields, old, new, strict=True) if now != was})


def clear_free_space(values: Values) -> bool:
    """Clear deleted data from SQLite's pages and log. Returns False if the database may still hold an erased value.

    VACUUM blocks writers, so it runs only if a copy of the pages contains such a value.
    """
    if connection.vendor != "sqlite":
        return True
    if is_there := _are_in_pages(values):
        with connection.cursor() as cursor:
            cursor.execute("VACUUM")
        is_there = _are_in_pages(values)
    return empty_write_ahead_log() and not is_there


def empty_write_ahead_log() -> bool:
    """False if a reader has kept it from being emptied."""
    with connection.cursor() as cursor:
        return connection.vendor != "sqlite" or not cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _are_in_pages(values: Values) -> bool:
    """Search a copy of the database's pages, since closing the file itself would drop this process's locks on it."""
    if not values.texts:
        return False
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=settings.SPOOL) as folder:
        with closing(sqlite3.connect(path := f"{folder}/pages")) as copy:
            connection.connection.backup(copy)
        return values.are_in_file(Location(path))
