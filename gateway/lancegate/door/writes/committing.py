"""Makes one commit of rows or columns, under the kernel's write lock.

A repeated request writes once, and the work is done again if another program commits first. Below this, the engine's
``Edit`` keeps primary keys unique, and ``transactions.commit`` is the one call to Lance.
"""

import functools
import random
import time
from collections.abc import Callable, Sequence

from django.conf import settings

from lancegate.core.errors import ConcurrentModification
from lancegate.door.access import commits
from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import computing
from lancegate.door.versions import authors
from lancegate.door.writes import idempotency
from lancegate.engine.writes.transactions import Written as Written
from lancegate.records.audit import log

Attempt = Callable[[OpenTable], Written]


def apply(table: OpenTable, change: Change, attempt: Attempt, *, can_redo: bool = True) -> Written:
    """Commit ``attempt``, which gets the latest version. Pass ``can_redo=False`` if it consumes a stream."""
    once = functools.partial(_apply, table, change, attempt, can_redo)
    return computing.outside_the_lock(once) if can_redo else once()


def _apply(table: OpenTable, change: Change, attempt: Attempt, can_redo: bool) -> Written:
    with commits.write_lock(table, change) as current:
        if change is Change.SCHEMA:  # Lance stores no properties on schema commits, so no request id and no author
            written = _redone(current, attempt)
            if written.version != current.version:
                authors.record(current, written.version)
            log.note_commit(str(table.ref), written.version, None)
            return written
        if idempotency.is_recorded(table.caller):
            if earlier := idempotency.earlier_write(table.caller):
                return earlier
            current = current.latest()  # that lookup may have made an empty commit
        with idempotency.recording(table.id, current.branch, current.version, [(table.caller, None)]):
            written = _redone(current, attempt) if can_redo else attempt(current)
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
    with commits.write_lock(inserts[0][0], Change.ROWS) as current:
        writers = [(table.caller, {"inserted": rows}) for table, rows in inserts]
        with idempotency.recording(current.id, current.branch, current.version, writers):
            version = _redone(current, attempt).version
    return [Written(version, inserted=rows) for _, rows in inserts]


def _redone(table: OpenTable, attempt: Attempt) -> Written:
    """Run ``attempt``, and retry on the new version after a conflict. Under the lock, only other programs cause one."""
    is_bound = "version" in table.caller.expects.kinds  # the caller expects this version, so do not retry
    for number in range(1, 1 if is_bound else settings.WRITE_ATTEMPTS):
        try:
            return attempt(table)
        except ConcurrentModification:
            time.sleep(random.uniform(0, 0.01 * number))
            table = table.latest()
    return attempt(table)
