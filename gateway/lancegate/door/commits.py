"""Our changes to one table take turns, across threads and processes."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from enum import StrEnum
from typing import Any

from lancegate.core import locks
from lancegate.core.errors import InvalidInput, NotFound, TableNotFound
from lancegate.core.modules import gather
from lancegate.door import locating
from lancegate.door.tables import OpenTable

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
            yield before
        with _after_the_commit(table):
            after = latest(table)  # while no other writer can have moved it
    if after is not None and after.version != before.version:
        with _after_the_commit(table):
            for hook in _hooks("after_commit"):
                hook(after, change)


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
