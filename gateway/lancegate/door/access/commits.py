"""The third way to data: the one path that every change to a table takes.

``write_lock`` checks the action, holds the table's write lock across threads, processes and machines, lets each feature
prepare for the change or refuse it, and tells webhooks afterwards. Only meanwhile does ``snapshot`` give the version to
write through. ``apply`` puts that around one commit: it also makes a repeated request write once, and does the work
again if another program commits first. Below them, the engine's ``Edit`` keeps primary keys unique, and
``transactions.commit`` is the one call to Lance.
"""

import functools
import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from enum import StrEnum
from typing import Any

from django.conf import settings

from lancegate.core import locks
from lancegate.core.actions import Action
from lancegate.core.errors import ConcurrentModification, Conflict, InvalidInput, NotFound
from lancegate.core.modules import gather
from lancegate.core.versions import MAIN
from lancegate.door.access import authors, idempotency
from lancegate.door.access.tables import OpenTable, _WriteLock
from lancegate.door.automation import announcements
from lancegate.door.derived import computing
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes.transactions import Written as Written
from lancegate.engine.writes.unique_keys import RepeatedKey
from lancegate.records.audit import log
from lancegate.records.jobs.models import Event

logger = logging.getLogger(__name__)


class Change(StrEnum):
    ROWS = "rows"  # insert, update, delete, merge
    UPSERT = "upsert"  # to the MemWAL: it makes no commit and takes no write lock, but hooks may refuse it
    FILL = "fill"  # a backfill, which gives computed columns the values that they are declared to have
    SCHEMA = "schema"
    REPLACE = "replace"  # overwrite, restore
    PUBLISH = "publish"
    REFERENCE = "reference"  # a tag, a branch or the table's protection
    CLONE = "clone"  # of this table, which stays as it is
    UPKEEP = "upkeep"  # indexes, compaction, vacuum, checkpoints: the rows stay as they are
    ERASE = "erase"  # of rows from every version
    RENAME = "rename"
    REMOVE = "remove"  # drop, deregister


_MAKE_NO_VERSION = (Change.REFERENCE, Change.CLONE, Change.RENAME, Change.REMOVE)
# The handle must have been opened for one of these actions.
_ALLOWED_BY = {
    Change.ROWS: (Action.INSERT, Action.UPDATE, Action.DELETE),
    Change.FILL: (Action.MAINTAIN, Action.ALTER_TABLE),
    Change.SCHEMA: (Action.ALTER_TABLE,),
    Change.REPLACE: (Action.DELETE, Action.PUBLISH, Action.DROP_TABLE),
    Change.PUBLISH: (Action.PUBLISH,),
    Change.REFERENCE: (Action.PUBLISH, Action.BRANCH, Action.ALTER_TABLE),
    Change.CLONE: (Action.SELECT,),
    Change.UPKEEP: (Action.MAINTAIN,),
    Change.ERASE: (Action.DELETE,),
    Change.RENAME: (Action.DROP_TABLE,),
    Change.REMOVE: (Action.DROP_TABLE,),
}
# These would destroy hidden rows, or carry them past their rules.
_ONLY_UNRESTRICTED = (Change.REPLACE, Change.PUBLISH, Change.CLONE, Change.ERASE, Change.RENAME, Change.REMOVE)

Attempt = Callable[[OpenTable], Written]


def apply(table: OpenTable, change: Change, attempt: Attempt, *, can_redo: bool = True) -> Written:
    """Make one commit. ``attempt`` gets the table's latest version. One that reads a stream cannot be redone."""
    once = functools.partial(_apply, table, change, attempt, can_redo)
    return computing.outside_the_lock(once) if can_redo else once()


def _apply(table: OpenTable, change: Change, attempt: Attempt, can_redo: bool) -> Written:
    with write_lock(table, change) as current:
        if change is Change.SCHEMA:  # Lance takes no properties for these, so they name no request and no author
            written = _redone(current, attempt)
            if written.version != current.version:
                authors.record(current, written.version)
            log.note_commit(str(table.ref), written.version, None)
            return written
        if idempotency.is_recorded(table.caller):
            if earlier := idempotency.earlier_write(table.caller):
                return earlier
            current = current.latest()  # finding that out may have taken a version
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
    with write_lock(inserts[0][0], Change.ROWS) as current:
        writers = [(table.caller, {"inserted": rows}) for table, rows in inserts]
        with idempotency.recording(current.id, current.branch, current.version, writers):
            version = _redone(current, attempt).version
    return [Written(version, inserted=rows) for _, rows in inserts]


def _redone(table: OpenTable, attempt: Attempt) -> Written:
    """Under the write lock only another program can win a race. Then the work is done again, on what that left."""
    is_bound = "version" in table.caller.expects.kinds  # then it must not land on any other
    for number in range(1, 1 if is_bound else settings.WRITE_ATTEMPTS):
        try:
            return attempt(table)
        except ConcurrentModification:
            time.sleep(random.uniform(0, 0.01 * number))
            table = table.latest()
    return attempt(table)


@functools.cache
def _hooks(moment: str) -> list[Callable[[OpenTable, Change], Any]]:
    return gather("lancegate.door.hooks", moment)


@contextmanager
def write_lock(table: OpenTable, change: Change) -> Iterator[OpenTable]:
    """Wait for the table's write lock, and give the same rights on its latest version. It is not reentrant."""
    if table.at.is_pinned:
        raise InvalidInput("A past version or a tag cannot be changed. Name a branch, or nothing for main.")
    _authorize(table, change)
    after = None
    with lock(table):
        with _writable(table) as writable, ExitStack() as surroundings:
            for hook in _hooks("around_change"):
                surroundings.enter_context(hook(writable.latest(), change))
            before = writable.latest()
            ask_hooks(before, change)
            with nullcontext() if change in _MAKE_NO_VERSION else announcing(before, change):
                yield before
        with _after_the_commit(table):
            after = table.latest()  # while no other writer can have moved it
    if after is not None and after.version != before.version:
        with _after_the_commit(table):
            for hook in _hooks("after_commit"):
                hook(after, change)


def _authorize(table: OpenTable, change: Change) -> None:
    actions = _ALLOWED_BY[change]
    table.expect(next((each for each in actions if each in table.actions), actions[0]))
    if change in _ONLY_UNRESTRICTED:
        table._expect_to_read_everything()


@contextmanager
def _writable(table: OpenTable) -> Iterator[OpenTable]:
    held = _WriteLock()
    try:
        yield table._with(_write_lock=held)
    finally:
        held.is_held = False


def snapshot(current: OpenTable) -> Snapshot:
    """The version to write through, for a handle from ``write_lock`` or ``apply``, until that ends.

    The caller may be restricted. ``editing`` finds the rows that they may change, and ``incoming`` checks new ones.
    """
    if current._write_lock is None or not current._write_lock.is_held:
        current.refuse("A table can only be changed under its write lock.")
    return current._snapshot


def announcing(table: OpenTable, change: Change) -> AbstractContextManager[None]:
    data = {"branch": table.branch or MAIN, "change": change.value, "user": table.caller.user}
    return announcements.announcing(table.record, Event.TABLE_COMMITTED, table.version, **data)


@contextmanager
def _after_the_commit(table: OpenTable) -> Iterator[None]:
    try:
        with suppress(NotFound):  # the change took the table, its name or its branch away
            yield
    except Exception:
        logger.exception("A commit to %s stands, but what follows it failed", table.ref)


def lock(table: OpenTable) -> AbstractContextManager[None]:
    """The bare write lock, which keeps writers out. It runs no hooks, and gives no right to write."""
    return locks.hold(f"table {table.id}")


def ask_hooks(table: OpenTable, change: Change) -> None:
    """Raises if a feature refuses the change."""
    for hook in _hooks("before_change"):
        hook(table, change)
