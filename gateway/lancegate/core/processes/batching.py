"""Batches the work of threads that ask at about the same time, so that they share its fixed cost.

Nothing waits for a batch to fill up. Items that arrive while one batch is running make up the next.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

from lancegate.core.errors import is_refusal
from lancegate.core.processes import visits

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Alone(Exception):
    """Tells a thread to retry its item alone: the batch was refused, perhaps because of another item."""


class Batcher(Generic[Item, Result]):
    """``run`` returns a result for each item. If it refuses a batch of several items, each is retried alone."""

    def __init__(self, run: Callable[[list[Item]], list[Result]]) -> None:
        self._run = run
        self._waiting: dict[Hashable, list[tuple[Item, Future[Result]]]] = {}
        self._busy: set[Hashable] = set()
        self._changed = threading.Condition()

    def submit(self, group: Hashable, item: Item) -> Result:
        """Only items of one group are run together."""
        outcome: Future[Result] = Future()
        visits.see_through()
        with self._changed:
            self._waiting.setdefault(group, []).append((item, outcome))
            if group in self._busy:
                with visits.resting():
                    self._changed.wait_for(lambda: outcome.done() or group not in self._busy)
            batch = [] if outcome.done() else self._waiting.pop(group)
            if batch:
                self._busy.add(group)
        if batch:
            self._lead(group, batch)
        try:
            return outcome.result()
        except _Alone:
            return self._run([item])[0]

    def _lead(self, group: Hashable, batch: list[tuple[Item, Future[Result]]]) -> None:
        try:
            for (_, outcome), result in zip(batch, self._run([item for item, _ in batch]), strict=True):
                outcome.set_result(result)
        except BaseException as error:
            for _, outcome in batch:
                outcome.set_exception(_Alone() if len(batch) > 1 and is_refusal(error) else error)
        finally:
            with self._changed:
                self._busy.remove(group)
                self._changed.notify_all()
