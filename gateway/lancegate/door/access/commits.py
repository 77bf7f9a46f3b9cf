"""The one path that every change to a table takes.

``turn`` holds the table's write lock, across threads, processes and machines, lets each feature prepare for the change
or refuse it, and tells webhooks afterwards. ``apply`` is a turn around one commit: it also makes a repeated request
write once, and does the work again if another program commits first. Below them, the engine's ``Edit`` keeps primary
keys unique, and ``transactions.commit`` is the one call to Lance.
"""

import functools
import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from enum import StrEnum
from typing import Any

from django.conf import settings

from lancegate.core import locks
from lancegate.core.errors import ConcurrentModification, Conflict, InvalidInput, NotFound, TableNotFound
from lancegate.core.modules import gather
from lancegate.core.versions import MAIN
from lancegate.door.access import idempotency
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation import announcements
from lancegate.door.catalogs import locating
from lancegate.door.versions import authors
from lancegate.engine.writes.transactions import Written as Written
from lancegate.engine.writes.unique_keys import RepeatedKey
from lancegate.records.audit import log
from lancegate.records.jobs.models import Event

logger = logging.getLogger(__name__)


class Change(StrEnum):
    ROWS = "rows"  # insert, update, delete, merge
    UPSERT = "upsert"  # to the MemWAL: it makes no commit and takes no turn, but hooks may refuse it
    SCHEMA = "schema"
    REPLACE = "replace"  # overwrite, restore
    PUBLISH = "publish"
    REFERENCE = "reference"  # a tag, a branch or a clone
    UPKEEP = "upkeep"  # indexes, compaction, vacuum, checkpoints: the rows stay as they are
    RENAME = "rename"
    REMOVE = "remove"  # drop, deregister


_MAKE_NO_VERSION = (Change.REFERENCE, Change.RENAME, Change.REMOVE)

Attempt = Callable[[OpenTable], Written]


def apply(table: OpenTable, change: Change, attempt: Attempt, *, can_redo: bool = True) -> Written:
    """Make one commit. ``attempt`` gets the table's latest version. One that reads a stream cannot be redone."""
    with turn(table, change) as current:
        if change is Change.SCHEMA:  # Lance takes no properties for these, so they name no request and no author
            written = _redone(current, attempt)
            if written.version != current.version:
                authors.record(current, written.version)
            log.note_commit(str(table.ref), written.version, None)
            return written
        if idempotency.is_recorded(table.caller):
            if earlier := idempotency.earlier_write(table.caller):
                return earlier
            current = latest(current)  # finding that out may have taken a version
        with idempotency.recording(table.id, current.branch, current.version, [(table.caller, None)]):
            try:
                written = _redone(current, attempt) if can_redo else attempt(current)
            except RepeatedKey as error:
                if current.masks:  # an update may have left part of the key as it was
                    raise Conflict(error.discreet) from None
                raise
    return audited(table, written)


def audited(table: OpenTable, written: Written) -> Written:
    """Complete the write's audit record. Call it on the request's own thread, even if the commit was shared."""
    rows = written.inserted + written.updated + written.deleted + written.deferred
    log.note_commit(str(table.ref), written.version, rows)
    return written


def apply_together(inserts: Sequence[tuple[OpenTable, int]], attempt: Attempt) -> list[Written]:
    """Make one commit of several requests' inserts, each given as its handle and its number of rows.

    They are of one user, with the same rights. None of them may be a repeat, which ``apply`` must look up.
    """
    with turn(inserts[0][0], Change.ROWS) as current:
        writers = [(table.caller, {"inserted": rows}) for table, rows in inserts]
        with idempotency.recording(current.id, current.branch, current.version, writers):
            version = _redone(current, attempt).version
    return [Written(version, inserted=rows) for _, rows in inserts]


def _redone(table: OpenTable, attempt: Attempt) -> Written:
    """Under the write lock only another program can win a race. Then the work is done again, on what that left."""
    for number in range(1, settings.WRITE_ATTEMPTS):
        try:
            return attempt(table)
        except ConcurrentModification:
            time.sleep(random.uniform(0, 0.01 * number))
            table = latest(table)
    return attempt(table)


@functools.cache
def _hooks(moment: str) -> list[Callable[[OpenTable, Change], Any]]:
    return gather("lancegate.door.hooks", moment)


@contextmanager
def turn(table: OpenTable, change: Change) -> Iterator[OpenTable]:
    """Wait for the table's turn, and give the same rights on its latest version. Turns do not nest."""
    if table._snapshot.at.is_pinned:
        raise InvalidInput("A past version or a tag cannot be changed. Name a branch, or nothing for main.")
    after = None
    with lock(table):
        with ExitStack() as surroundings:
            for hook in _hooks("around_change"):
                surroundings.enter_context(hook(latest(table), change))
            before = latest(table)
            ask_hooks(before, change)
            with nullcontext() if change in _MAKE_NO_VERSION else announcing(before, change):
                yield before
        with _after_the_commit(table):
            after = latest(table)  # while no other writer can have moved it
    if after is not None and after.version != before.version:
        with _after_the_commit(table):
            for hook in _hooks("after_commit"):
                hook(after, change)


def announcing(table: OpenTable, change: Change) -> AbstractContextManager[None]:
    data = {"branch": table.branch or MAIN, "change": change.value, "user": table.caller.user}
    return announcements.announcing(table._record, Event.TABLE_COMMITTED, table.version, **data)


@contextmanager
def _after_the_commit(table: OpenTable) -> Iterator[None]:
    try:
        with suppress(NotFound):  # the change took the table, its name or its branch away
            yield
    except Exception:
        logger.exception("A commit to %s stands, but what follows it failed", table.ref)


def lock(table: OpenTable) -> AbstractContextManager[None]:
    """The turn without its hooks, for the server's own housekeeping."""
    return locks.hold(f"table {table.id}")


def ask_hooks(table: OpenTable, change: Change) -> None:
    """Raises if a feature refuses the change."""
    for hook in _hooks("before_change"):
        hook(table, change)


def latest(table: OpenTable) -> OpenTable:
    """The same handle on what its point in history now holds."""
    record, snapshot = locating.locate(table.ref, table._snapshot.at)
    if record.id != table.id:
        raise TableNotFound(f"The table {table.ref} was dropped or renamed meanwhile.")
    return replace(table, _record=record, _snapshot=snapshot)
