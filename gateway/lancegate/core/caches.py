"""The one place that empties whatever a process keeps of tables' values, as it must after an erasure."""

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
    """Call it as the cache's module is imported. ``emptier`` may be called on any thread."""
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
    """Empty them if the subject's mark is not the one that this process last saw."""
    if _marks.setdefault(subject, mark) != mark:
        with _lock:
            if _marks[subject] != mark:
                empty()
                _marks[subject] = mark


@contextmanager
def noting_tables() -> Iterator[set[UUID]]:
    """Gathers the ids of those that are opened in the block, whose values a reply that is kept may hold."""
    token = _opened.set(ids := set[UUID]())
    try:
        yield ids
    finally:
        _opened.reset(token)


def note_opened(table_id: UUID) -> None:
    if (ids := _opened.get()) is not None:
        ids.add(table_id)
