"""Tells webhooks of a commit or a tag's move, even if the process dies just after it.

An event that some webhook wants is noted before the change, under the table's write lock. Afterwards the table itself
says whether it happened: to the writer, or failing that to the next writer or the scheduler.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from django.db import transaction

from lancegate.core.errors import LancegateError, NotFound
from lancegate.core.names import LATEST, At
from lancegate.core.processes import locks
from lancegate.core.versions import MAIN
from lancegate.door.access import snapshots
from lancegate.door.access.tables import OpenTable
from lancegate.engine.versions import references
from lancegate.engine.writes import transactions
from lancegate.records.catalog.models import Table
from lancegate.records.jobs import events
from lancegate.records.jobs.models import Event, PendingEvent

logger = logging.getLogger(__name__)

Data = dict[str, str | int | None]

# Only these commits record an author: Lance takes no properties for others.
_NAME_THEIR_AUTHOR = ("rows", "replace", "publish")


@contextmanager
def announcing(record: Table, event: Event, version: int, /, **data: str | int | None) -> Iterator[None]:
    """Wrap a change to this version of the table, and emit the event if it happened. Commit events gain ``version``."""
    if not events.is_wanted(event, record.ref):
        yield
        return
    _recover(record)
    pending = PendingEvent.objects.create(table_id=record.id, version_before=version, event=event, data=data)
    yield
    try:
        _decide(pending, record)
    except Exception:
        logger.exception("A change to %s stands, and its webhooks will be told later", record)


def of_change(table: OpenTable, change: str) -> AbstractContextManager[None]:
    data = {"branch": table.branch or MAIN, "change": str(change), "user": table.caller.user}
    return announcing(table.record, Event.TABLE_COMMITTED, table.version, **data)


def recover_all() -> None:
    """Resolve every pending event. A table whose lock is held is skipped, since its live writer will do that."""
    for table_id in set(PendingEvent.objects.values_list("table_id", flat=True)):
        with suppress(LancegateError), locks.hold(f"table {table_id}", 0):
            if record := Table.objects.filter(id=table_id, full_name__isnull=False).first():
                _recover(record)
            else:
                PendingEvent.objects.filter(table_id=table_id).delete()


def _recover(record: Table) -> None:
    for pending in PendingEvent.objects.filter(table_id=record.id).order_by("id"):
        _decide(pending, record)


def _decide(pending: PendingEvent, record: Table) -> None:
    data = None
    with suppress(NotFound):  # the table or the branch was never made, or is gone
        data = (_tag_move if pending.event == Event.TAG_MOVED else _commit)(pending, record)
    with transaction.atomic():
        if pending.delete()[0] and data is not None:
            events.emit(Event(pending.event), record.ref, **data)


def _tag_move(pending: PendingEvent, record: Table) -> Data | None:
    data: Data = pending.data
    tag = references.tags(snapshots.snapshot_of(record, LATEST)).get(str(data["tag"]))
    now = (tag.version, tag.branch or MAIN) if tag else (None, None)
    return data if now == (data["version"], data["branch"]) else None


def _commit(pending: PendingEvent, record: Table) -> Data | None:
    data = pending.data
    snapshot = snapshots.snapshot_of(record, At(branch=None if data["branch"] == MAIN else data["branch"]))
    if snapshot.version <= pending.version_before:
        return None
    if data["change"] not in _NAME_THEIR_AUTHOR:
        return {"version": snapshot.version, **data}
    try:
        landed = transactions.find(
            snapshot, pending.version_before, lambda noted: noted.get(transactions.AUTHOR) == data["user"], newest=True
        )
    except transactions.Undecided:  # a spurious event does less harm than a lost one
        return {"version": snapshot.version, **data}
    return {"version": landed.version, **data} if landed else None
