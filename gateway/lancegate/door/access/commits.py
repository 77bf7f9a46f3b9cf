"""The third way to reach data: the one path that every change to a table takes.

``write_lock`` checks the action, holds the table's write lock across threads, processes and machines, lets each feature
prepare for the change or refuse it, and tells webhooks afterwards. ``snapshot`` returns the version to write through
only while that lock is held.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import StrEnum

from lancegate.core.actions import Action
from lancegate.core.errors import Conflict, InvalidInput, NotFound
from lancegate.core.names import At
from lancegate.core.processes import locks
from lancegate.door import hooks
from lancegate.door.access import snapshots
from lancegate.door.access.tables import OpenTable, _WriteLock
from lancegate.door.automation import announcements
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import transactions
from lancegate.engine.writes.unique_keys import RepeatedKey
from lancegate.records.catalog.models import Table


class Change(StrEnum):
    ROWS = "rows"  # insert, update, delete, merge
    UPSERT = "upsert"  # to the MemWAL: it makes no commit and takes no write lock, but hooks may refuse it
    FILL = "fill"  # a backfill, which gives computed columns the values that they are declared to have
    SCHEMA = "schema"
    REPLACE = "replace"  # overwrite, restore
    PUBLISH = "publish"
    REFERENCE = "reference"  # a tag, a branch or the table's protection
    CLONE = "clone"  # the table is the source of a clone, and does not change
    UPKEEP = "upkeep"  # indexes, compaction, vacuum, checkpoints: the rows stay as they are
    ERASE = "erase"  # removes rows from every version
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
# These changes would destroy hidden rows, or move them to where their row filters and masks no longer apply.
_ONLY_UNRESTRICTED = (Change.REPLACE, Change.PUBLISH, Change.CLONE, Change.ERASE, Change.RENAME, Change.REMOVE)


@contextmanager
def write_lock(table: OpenTable, change: Change) -> Iterator[OpenTable]:
    """Take the table's write lock, which is not reentrant, and yield a writable handle on the latest version."""
    if table.at.is_pinned:
        raise InvalidInput("A past version or a tag cannot be changed. Name a branch, or nothing for main.")
    _authorize(table, change)
    after = None
    with lock(table):
        with _writable(table) as writable, hooks.around(writable, change):
            hooks.run("before_change", before := writable.latest(), change)
            try:
                with nullcontext() if change in _MAKE_NO_VERSION else announcements.of_change(before, change):
                    yield before
            except RepeatedKey as error:
                if before.masks:  # the error quotes the key, which may include stored values that are masked
                    raise Conflict(error.discreet) from None
                raise
        with hooks.once_committed(table):
            after = table.latest()  # while no other writer can have moved it
    if after is not None and after.version != before.version:
        with hooks.once_committed(table):
            hooks.run("after_commit", after, change)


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
    """Return the snapshot to write through. The handle must come from a ``write_lock`` block that is still open.

    The caller may be restricted. ``editing`` finds the rows that they may change, and ``incoming`` checks new ones.
    """
    if current._write_lock is None or not current._write_lock.is_held:
        current.refuse("A table can only be changed under its write lock.")
    return current._snapshot


def lock(table: OpenTable) -> AbstractContextManager[None]:
    """The bare write lock, which keeps writers out. It runs no hooks, and gives no right to write."""
    return locks.hold(f"table {table.id}")


def outcome_of(request: str, record: Table, at: At, version_before: int, author: str) -> transactions.Written | None:
    """Return what an interrupted request wrote, once its commit cannot arrive. Needs no handle and changes no row."""
    try:
        latest = snapshots.snapshot_of(record, at)
    except NotFound:
        return None
    if latest.location.s3 is not None and latest.version == version_before:
        # The commit may still be in flight to S3. An empty commit takes its version number, so it cannot land late.
        transactions.commit_nothing(latest, author)
        latest = snapshots.snapshot_of(record, at)
    return transactions.find_request(latest, version_before, request)
