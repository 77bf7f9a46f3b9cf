"""How the door tells the job that runs in this process, if there is one, of its commits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from uuid import UUID

from lancegate.core.names import TableRef


class Watcher(Protocol):
    def write_lock_taken(self, ref: TableRef, table_id: UUID, branch: str | None, version: int) -> None: ...

    def releasing_write_lock(self) -> None: ...


# Not a context variable: a process runs one job at a time, and that job may commit from any thread.
watchers: list[Watcher] = []


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    watchers.append(watcher)
    try:
        yield
    finally:
        watchers.remove(watcher)
