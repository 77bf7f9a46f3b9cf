"""Keeps a store that is slow or silent from taking the threads that other catalogs need."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from lancegate.core.errors import Unavailable

PLACES = 12  # concurrent calls: fewer than the web server has threads, for pages or for blobs
PLACES_WHILE_SLOW = 2
SLOW_SECONDS = 1.0
SLOW_ANSWERS = 3  # in a row
SIDE_BY_SIDE = 64
_MOST_PINGS = 15

Result = TypeVar("Result")

_thread = threading.local()


class Gate:
    """Limits concurrent calls to one store. Every request opens its table through here, so Lance's are limited too."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: dict[object, float] = {}  # when each call began
        self._slow_answers = 0
        self._is_shut = False
        self._own_threads = ThreadPoolExecutor(SIDE_BY_SIDE, "store", setattr, (_thread, "is_own", True))

    def side_by_side(self, work: Callable[..., Result], *arguments: Iterable[object]) -> list[Result]:
        """As ``map``, for calls to this store. They run in the gate's threads, and count as one call to its limit."""
        with self.passage(is_brief=False):
            return list(self._own_threads.map(work, *arguments))

    @contextmanager
    def passage(self, *, is_brief: bool) -> Iterator[None]:
        """Admits one call, which waits for a place only while the store keeps answering. Only calls marked ``is_brief``
        can show that the store is slow."""
        call = object()
        with self._changed:
            if self._is_shut or not getattr(_thread, "is_own", False):
                while not self._has_room():
                    self._changed.wait(0.1)
                self._inside[call] = time.monotonic()
        began = time.monotonic()
        try:
            yield
        finally:
            with self._changed:
                self._inside.pop(call, None)
                if time.monotonic() - began <= SLOW_SECONDS:
                    self._slow_answers = 0
                elif is_brief:
                    self._slow_answers += 1
                self._changed.notify()

    def _has_room(self) -> bool:
        if self._is_shut:
            raise Unavailable("The catalog's store does not answer. Try again.")
        is_slow = self._slow_answers >= SLOW_ANSWERS
        if len(self._inside) < (PLACES_WHILE_SLOW if is_slow else PLACES):
            return True
        long_ago = time.monotonic() - SLOW_SECONDS
        if is_slow or 2 * sum(began < long_ago for began in self._inside.values()) > len(self._inside):
            raise Unavailable("The catalog's store is too slow to take more requests. Try again.")
        return False

    def shut(self, is_silent: Callable[[], bool]) -> None:
        """Refuse every call until a background thread finds the store answering, or has tried ``_MOST_PINGS`` times."""
        with self._changed:
            if self._is_shut:
                return
            self._is_shut = True

        def watch() -> None:
            try:
                all(is_silent() for _ in range(_MOST_PINGS))
            finally:
                self._is_shut, self._slow_answers = False, 0

        threading.Thread(target=watch, name="store-watch", daemon=True).start()


_gates: dict[str, Gate] = {}


def gate_of(store: str) -> Gate:
    return _gates.get(store) or _gates.setdefault(store, Gate())
