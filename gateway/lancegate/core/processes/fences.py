"""Tracks the current thread's cross-machine locks, so that deeply nested code can check that it still holds them.

A lock in PostgreSQL ends with its connection, and its holder is not told. ``core.locks`` therefore registers a fence (a
test that the lock is still held) with each one, and whatever is about to commit calls ``check``.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lancegate.core.errors import Unavailable


@dataclass(frozen=True, eq=False)
class _Fence:
    stands: Callable[[], bool]
    since: float


class _Thread(threading.local):
    def __init__(self) -> None:
        self.fences: list[_Fence] = []


_thread = _Thread()


@contextmanager
def raised(stands: Callable[[], bool]) -> Iterator[None]:
    fences, fence = _thread.fences, _Fence(stands, time.monotonic())
    fences.append(fence)
    try:
        yield
    finally:
        fences.remove(fence)


def check() -> None:
    """Raise if this thread may have lost a lock to another machine. It costs one query, or none on SQLite."""
    carried()()


def carried() -> Callable[[], None]:
    """``check`` for this thread's locks, to call from another thread."""
    oldest = _thread.fences[:1]  # a process's locks share a connection, so the later ones stand if the first does

    def check_oldest() -> None:
        if not all(fence.stands() for fence in oldest):
            raise Unavailable("The connection to the database was lost meanwhile, so the change was not made.")

    return check_oldest


def latest() -> float:
    """When this thread took its innermost lock. Another machine may have changed whatever was cached before then."""
    return _thread.fences[-1].since if _thread.fences else float("-inf")
