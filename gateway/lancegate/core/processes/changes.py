"""Tells every process, at the cost of one memory read, that users, keys, policies or names have changed.

The stamp is eight bytes of a file in the home that all processes map. Other machines do not share that file, so
whatever is cached under a stamp also ends within ``LIFETIME`` seconds. All stamps end at the same moments, so an answer
that was built from other cached answers does not outlive them.

No other machine uses a SQLite database, so lookups in one last ten times as long. Their end then only matters for a
process that died between its commit and its announcement, and for a session that has run out.
"""

import functools
import mmap
import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from cachetools import LRUCache
from django.conf import settings
from django.db import connection, transaction
from django.db.models import Model, signals

from lancegate.core.processes import fences

LIFETIME = 0.9
_SIZE = 8

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


@functools.cache
def _shared() -> mmap.mmap:
    with (settings.HOME / "changes").open("a+b") as file:
        file.truncate(_SIZE)
        return mmap.mmap(file.fileno(), _SIZE)


class Stamp(NamedTuple):
    value: bytes
    ends: float
    taken: float

    def holds(self) -> bool:
        return _shared()[:] == self.value and time.monotonic() < self.ends


def stamp() -> Stamp:
    """Take the stamp *before* reading the database, so that a change in between invalidates what was read."""
    return _stamp_for(LIFETIME)


def _lookup_stamp() -> Stamp:
    return _stamp_for(LIFETIME * 10 if connection.vendor == "sqlite" else LIFETIME)


def _stamp_for(lifetime: float) -> Stamp:
    now = time.monotonic()
    return Stamp(_shared()[:], (now // lifetime + 1) * lifetime, now)


def announce() -> None:
    """Invalidate every stamp when the transaction commits. Bulk queries send no signals, so they must call this."""

    def renew() -> None:
        _shared()[:] = os.urandom(_SIZE)

    transaction.on_commit(renew)


def _on_signal(**_: Any) -> None:
    announce()


def watch(*models: type[Model]) -> None:
    """Announce every save and delete of these models, and every change to their many-to-many fields."""
    for model in models:
        signals.post_save.connect(_on_signal, model)
        signals.post_delete.connect(_on_signal, model)
        for field in model._meta.many_to_many:  # noqa: SLF001
            signals.m2m_changed.connect(_on_signal, field.remote_field.through)


class Lookup(Generic[Key, Value]):
    def __init__(self, load: Callable[[Key], Value]) -> None:
        self._load = load
        self._entries: LRUCache[Key, tuple[Stamp, Value]] = LRUCache(4096)
        self._lock = threading.Lock()

    def __call__(self, key: Key) -> Value:
        if transaction.get_connection().in_atomic_block:  # a transaction may see uncommitted changes, so skip the cache
            return self._load(key)
        with self._lock:
            entry = self._entries.get(key)
        if entry is None or not entry[0].holds() or entry[0].taken < fences.latest():
            entry = (_lookup_stamp(), self._load(key))
            with self._lock:
                self._entries[key] = entry
        return entry[1]

    def fill(self, load_many: Callable[[], Mapping[Key, Value]]) -> None:
        """Load many answers in one query, for a page that is about to ask for each."""
        if not transaction.get_connection().in_atomic_block:
            taken, values = _lookup_stamp(), load_many()
            with self._lock:
                self._entries.update({key: (taken, value) for key, value in values.items()})


def cached_until_change(load: Callable[[Key], Value]) -> Lookup[Key, Value]:
    """Cache a lookup until a watched row changes. Errors are not cached, and callers must not mutate results."""
    return Lookup(load)
