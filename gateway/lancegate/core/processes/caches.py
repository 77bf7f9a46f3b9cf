"""Clears every cache of table values in this process, as is required after an erasure."""

import threading
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

_emptiers: list[Callable[[], object]] = []
_marks: dict[Hashable, object] = {}
_lock = threading.Lock()
_opened: ContextVar[set[UUID] | None] = ContextVar("opened", default=None)


def holds_values(emptier: Callable[[], object]) -> None:
    """Register a function that clears a cache. Call this at import time. ``emptier`` may run on any thread."""
    _emptiers.append(emptier)


def holds_values_in(cache: MutableMapping[Any, Any], lock: AbstractContextManager[Any]) -> None:
    def clear() -> None:
        with lock:
            cache.clear()

    holds_values(clear)


def empty() -> None:
    for emptier in _emptiers:
        emptier()


def notice(subject: Hashable, mark: object) -> None:
    """Clear the caches if ``mark`` differs from the last one that this process saw for ``subject``."""
    if _marks.setdefault(subject, mark) != mark:
        with _lock:
            if _marks[subject] != mark:
                empty()
                _marks[subject] = mark


@contextmanager
def noting_tables() -> Iterator[set[UUID]]:
    """Collect the ids of the tables that are opened in the block, since a stored reply may hold their values."""
    token = _opened.set(ids := set[UUID]())
    try:
        yield ids
    finally:
        _opened.reset(token)


def note_opened(table_id: UUID) -> None:
    if (ids := _opened.get()) is not None:
        ids.add(table_id)
