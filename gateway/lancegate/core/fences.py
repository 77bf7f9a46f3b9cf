"""What the current thread holds against other machines, so that code far below a lock can ask whether it still does.

A lock in PostgreSQL ends with its connection, and its holder is not told. ``core.locks`` therefore raises a fence
with each one, and whatever is about to commit calls ``check``.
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
    """Raises if another machine may have been let into this thread's work. It costs one query, or none on SQLite."""
    carried()()


def carried() -> Callable[[], None]:
    """``check`` for this thread's locks, to call from another thread."""
    oldest = _thread.fences[:1]  # a process's locks share a connection, so the later ones stand if the first does

    def check_oldest() -> None:
        if not all(fence.stands() for fence in oldest):
            raise Unavailable("The connection to the database was lost meanwhile, so the change was not made.")

    return check_oldest


def latest() -> float:
    """When this thread last took a lock that it holds. What it had cached before, another machine may have changed."""
    return _thread.fences[-1].since if _thread.fences else float("-inf")
