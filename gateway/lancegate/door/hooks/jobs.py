"""Tells a running job where its commits begin and end, and tells webhooks of every commit."""

from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.door.commits import Change
from lancegate.door.tables import OpenTable
from lancegate.jobs import events, watching


def ask_the_job(table: OpenTable, change: Change) -> None:
    for watcher in watching.watchers:
        watcher.entering_turn(table.ref, table.id, table.branch, table.version)


@contextmanager
def tell_the_job(table: OpenTable, change: Change) -> Iterator[None]:
    try:
        yield
    finally:
        for watcher in watching.watchers:
            watcher.leaving_turn()


def announce(table: OpenTable, change: Change) -> None:
    events.emit(
        events.Event.TABLE_COMMITTED,
        table.ref,
        version=table.version,
        branch=table.branch or "main",
        change=change.value,
        user=table.caller.user,
    )


before_change = [ask_the_job]
around_change = [tell_the_job]
after_commit = [announce]
