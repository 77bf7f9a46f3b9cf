"""Named locks that hold across threads, processes and machines, and that end with the process that holds them."""

import fcntl
import functools
import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from lancegate.core.errors import Throttled

_database_turn = threading.Lock()


@contextmanager
def hold(name: str, wait_seconds: float = 120) -> Iterator[None]:
    """Wait for the lock and keep it for the block. It is not re-entrant.

    A file lock orders this machine. On PostgreSQL, its holder then also takes an advisory lock against the others.
    """
    folder, digest = settings.HOME / "locks", hashlib.sha256(name.encode()).digest()
    folder.mkdir(exist_ok=True)
    deadline = time.monotonic() + wait_seconds
    with ExitStack() as held:
        file = held.enter_context((folder / digest.hex()).open("wb"))
        _wait_for(lambda: _try_file(file), deadline)
        if connection.vendor == "postgresql":
            key = int.from_bytes(digest[:8], signed=True)
            _wait_for(lambda: _ask_database("pg_try_advisory_lock", key), deadline)
            held.callback(_release_in_database, key)
        yield


def _wait_for(take: Callable[[], bool], deadline: float) -> None:
    while not take():
        if time.monotonic() >= deadline:
            raise Throttled("Other work on the same object has not finished. Try again.")
        time.sleep(0.003)


def _try_file(file: IO[bytes]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@functools.cache
def _lock_connection() -> BaseDatabaseWrapper:
    """Apart from the threads' own connections, which may close or fail while a lock is held."""
    own = connections.create_connection("default")
    own.inc_thread_sharing()
    return own


def _ask_database(function: str, key: int) -> bool:
    with _database_turn:
        try:
            with _lock_connection().cursor() as cursor:
                cursor.execute(f"SELECT {function}(%s)", [key])
                return bool(cursor.fetchone()[0])
        except (DatabaseError, InterfaceError):
            _lock_connection().close()
            raise


def _release_in_database(key: int) -> None:
    with suppress(DatabaseError, InterfaceError):  # the lock has ended with the connection
        _ask_database("pg_advisory_unlock", key)
