"""Named locks that hold across threads, processes and machines, and that end with the process that holds them."""

import fcntl
import functools
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection, connections
from django.db.backends.utils import CursorWrapper

from lancegate.core.errors import Throttled, Unavailable
from lancegate.core.processes import fences, visits

logger = logging.getLogger(__name__)

# A restart of PostgreSQL frees every lock. None is granted for this long afterwards, so that a commit which has already
# passed its fence check can finish.
GRACE_SECONDS = 3
_SESSION_TRIALS = 5  # other clients of a pooler could make one pass by chance

_TAKE = f"""
    SELECT CASE WHEN clock_timestamp() > pg_postmaster_start_time() + interval '{GRACE_SECONDS} seconds'
    THEN pg_try_advisory_lock(%s) ELSE false END"""
# Without these, PostgreSQL would keep the locks of a machine that lost power for two hours.
_KEEP_ALIVE = """
    SELECT set_config('tcp_keepalives_idle', '20', false), set_config('tcp_keepalives_interval', '5', false),
    set_config('tcp_keepalives_count', '4', false), set_config('application_name', 'lancegate locks', false)"""


@contextmanager
def hold(name: str, wait_seconds: float = 120) -> Iterator[None]:
    """Wait for the lock and keep it for the block. It is not re-entrant.

    A file lock excludes others on this machine. On PostgreSQL, its holder also takes an advisory lock to exclude other
    machines. The advisory lock can be lost, which ``fences.check`` detects.
    """
    visits.see_through()
    digest = hashlib.sha256(name.encode()).digest()
    deadline = time.monotonic() + wait_seconds
    with ExitStack() as held:
        held.enter_context(_held_in_file(digest.hex(), deadline))
        if connection.vendor == "postgresql":
            held.enter_context(_held_in_database(name, int.from_bytes(digest[:8], signed=True), deadline))
        yield


def _wait_for(take: Callable[[], int | None], deadline: float) -> int:
    if (taken := take()) is not None:
        return taken
    with visits.resting():
        while (taken := take()) is None:
            if time.monotonic() >= deadline:
                raise Throttled("Other work on the same object has not finished. Try again.")
            time.sleep(0.003)
    return taken


@contextmanager
def _held_in_file(name: str, deadline: float) -> Iterator[None]:
    """Hold a file lock. The file is deleted before release, or every job and table name would leave one behind."""
    folder = f"{settings.HOME}/locks"
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    path = f"{folder}/{name}"
    file = _wait_for(lambda: _try_file(path), deadline)
    try:
        yield
    finally:
        with suppress(OSError):  # a leftover file is simply reused
            os.unlink(path)
        os.close(file)


def _try_file(path: str) -> int | None:
    """The open file, if its lock is now held."""
    with ExitStack() as unless_held, suppress(BlockingIOError):
        file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        unless_held.callback(os.close, file)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with suppress(FileNotFoundError):
            # The last holder may have deleted the file since we opened it.
            if os.path.samestat(os.fstat(file), os.stat(path)):
                unless_held.pop_all()
                return file
    return None


@contextmanager
def _held_in_database(name: str, key: int, deadline: float) -> Iterator[None]:
    with _starting:
        advisory = _advisory_locks()
    session = _wait_for(lambda: advisory.take(key), deadline)
    try:
        fences.check()  # the enclosing locks must still be held
        with fences.raised(lambda: advisory.is_alive(session)):
            yield
    finally:
        if not advisory.release(session, key):
            logger.warning("The lock %r was lost with its connection to the database", name)


class SharedSessions(Unavailable):
    def __init__(self) -> None:
        super().__init__(
            "LANCEGATE_DATABASE_URL leads to a pooler in transaction or statement mode, where the locks that keep "
            "writers apart do not hold. Use session mode, or connect to PostgreSQL itself."
        )


def check_sessions() -> None:
    """Raise SharedSessions unless each connection keeps a PostgreSQL session of its own for as long as it lasts.

    A pooler that shares sessions lends an idle one to whoever begins a transaction, and then gives that session's
    previous user a different one.
    """
    if connection.vendor != "postgresql":
        return

    def session(cursor: CursorWrapper) -> int:
        cursor.execute("SELECT pg_backend_pid()")
        return int(cursor.fetchone()[0])

    with ExitStack() as opened:
        links = (opened.enter_context(closing(connections.create_connection("default"))) for _ in range(2))
        one, other = (opened.enter_context(link.cursor()) for link in links)
        own = session(one)
        for _ in range(_SESSION_TRIALS):
            # Test this first: a pooler in statement mode answers BEGIN with an ordinary error.
            if session(other) == own:
                raise SharedSessions
            other.execute("BEGIN")
            is_shared = session(other) == own or session(one) != own
            other.execute("ROLLBACK")
            if is_shared:
                raise SharedSessions


class _AdvisoryLocks:
    """Holds advisory locks on a dedicated connection, as a thread's own may close or fail while a lock is held.

    Each new connection is a session with a new number, and a lock lasts as long as the session that took it.
    """

    def __init__(self) -> None:
        self._database = connections.create_connection("default")
        self._database.inc_thread_sharing()
        self._session = 0
        self._connection_lock = threading.Lock()

    def take(self, key: int) -> int | None:
        """Try to take the lock. Returns the number of the session that now holds it, or None if it is not available."""
        with self._connection_lock:
            if self._database.connection is not None:
                with suppress(Unavailable):  # the connection may have dropped while it was idle
                    return self._session if self._ask(_TAKE, key) else None
            self._session += 1
            with self._reaching():
                check_sessions()
            self._ask(_KEEP_ALIVE)
            return self._session if self._ask(_TAKE, key) else None

    def is_alive(self, session: int) -> bool:
        return self._ask_session(session, "SELECT true")

    def release(self, session: int, key: int) -> bool:
        return self._ask_session(session, "SELECT pg_advisory_unlock(%s)", key)

    def _ask_session(self, session: int, query: str, *values: int) -> bool:
        with self._connection_lock, suppress(Unavailable):
            return session == self._session and self._database.connection is not None and self._ask(query, *values)
        return False

    def _ask(self, query: str, *values: int) -> bool:
        with self._reaching(), self._database.cursor() as cursor:
            cursor.execute(query, values)
            return bool(cursor.fetchone()[0])

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (DatabaseError, InterfaceError) as error:
            self._database.close()
            logger.warning("Cannot reach the database for a lock: %s", error)
            raise Unavailable("The server's database cannot be used at the moment.") from error


_starting = threading.Lock()
_advisory_locks = functools.cache(_AdvisoryLocks)
