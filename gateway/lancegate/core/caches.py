"""The one place that empties whatever a process keeps of tables' values, as it must after an erasure."""

import threading
from collections.abc import Callable, Hashable, MutableMapping
from contextlib import AbstractContextManager
from typing import Any

_emptiers: list[Callable[[], object]] = []
_marks: dict[Hashable, object] = {}
_lock = threading.Lock()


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
