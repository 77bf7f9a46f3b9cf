"""Tells a running job where its commits begin and end."""

from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.door.access.commits import Change
from lancegate.door.access.tables import OpenTable
from lancegate.records.jobs import watching


def ask_the_job(table: OpenTable, change: Change) -> None:
    for watcher in watching.watchers:
        watcher.write_lock_taken(table.ref, table.id, table.branch, table.version)


@contextmanager
def tell_the_job(table: OpenTable, change: Change) -> Iterator[None]:
    try:
        yield
    finally:
        for watcher in watching.watchers:
            watcher.releasing_write_lock()


before_change = [ask_the_job]
around_change = [tell_the_job]
