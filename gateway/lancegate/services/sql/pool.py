"""The processes that run SQL. One that exceeds a limit or is canceled is killed, without affecting anything else.

They start as new interpreters, since a fork of a process that has used Lance can hang. That takes seconds, so one is
started as soon as anyone uses the server. All of them exit once the server has been idle for a while.
"""

import functools
import itertools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import IO, Any

import psutil
from django.conf import settings

from lancegate.core.errors import InvalidInput, LancegateError, Throttled, TooLarge, Unavailable
from lancegate.core.processes import visits
from lancegate.core.processes.places import Places
from lancegate.records.audit import usage
from lancegate.records.iam import limits
from lancegate.records.iam.limits import Limits
from lancegate.services.sql.messages import Report, Request, Signal

CHECK_SECONDS = 0.02
START_SECONDS = 120
SPARE_AFTER_SECONDS = 2

IsCanceled = Callable[[], bool]


class Stopped(InvalidInput):
    """The statement was stopped from outside. It is not a 5xx or a 408, which clients would retry."""


def canceled() -> Stopped:
    return Stopped("The statement was canceled, and changed nothing.")


class Process:
    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        # Cap Lance's caches, so that they are not mistaken for a query's memory use.
        most = settings.SQL_MEMORY_BYTES // 4
        caches = {
            f"LANCEGATE_{name}": str(min(getattr(settings, name), most))
            for name in ("INDEX_CACHE_BYTES", "METADATA_CACHE_BYTES")
        }
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "lancegate.site.sql_process", str(theirs.fileno())],
                stdin=subprocess.PIPE,  # when it closes, the child knows that its parent is gone
                pass_fds=[theirs.fileno()],
                env=os.environ | caches,
            )
        self._usage = psutil.Process(self._child.pid)
        self._memory_at_start: int | None = None
        self.is_idle = False

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def _memory(self) -> int:
        with suppress(psutil.Error):
            return int(self._usage.memory_info().rss)
        return 0

    @property
    def is_bloated(self) -> bool:
        """Whether it holds too much memory to be used again. Allocators keep what a large query has freed."""
        return bool(self._memory() - (self._memory_at_start or 0) > settings.SQL_MEMORY_BYTES * 3 // 4)

    def kill(self) -> None:
        self._child.kill()
        self._child.communicate()
        self._pipe.close()

    def run(self, request: Request, file: IO[bytes], allowed: Limits, is_canceled: IsCanceled) -> Report:
        self.is_idle = False
        if self._memory_at_start is None:
            self._wait_for_start()
        is_committing = False
        try:
            self._pipe.send(request)
            send_handle(self._pipe, file.fileno(), self._child.pid)
            answer = self._watch(allowed, is_canceled)
            while answer is Signal.COMMITTING:
                is_committing = True
                self._pipe.send(answer)
                answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            outcome = "Look at the table to see whether it took effect" if is_committing else "Nothing was changed"
            raise Stopped(f"The SQL engine crashed on this statement. {outcome}.") from error
        self.is_idle = True
        if isinstance(answer, Unavailable) and is_committing:
            raise Unavailable(f"{answer.message} Look at the table to see whether the statement took effect.")
        if isinstance(answer, LancegateError):
            raise answer
        assert isinstance(answer, Report)
        return answer

    def _wait_for_start(self) -> None:
        with suppress(EOFError, OSError):
            if self._pipe.poll(START_SECONDS) and self._pipe.recv() is Signal.READY:
                self._memory_at_start = self._memory()
                return
        raise Unavailable("The SQL engine did not start. The server's log has the details.")

    def _watch(self, allowed: Limits, is_canceled: IsCanceled) -> Any:
        """DataFusion's own limit covers sorts, joins and groups, but not what a function allocates."""
        seconds, memory = allowed.sql_seconds, allowed.sql_memory_bytes
        deadline, ceiling = time.monotonic() + seconds, self._memory() + memory
        while not self._pipe.poll(CHECK_SECONDS):
            if time.monotonic() > deadline:
                source = limits.source(allowed, "sql_seconds", "LANCEGATE_SQL_SECONDS")
                raise Stopped(f"The statement passed its time limit of {seconds:g} seconds ({source}).")
            if self._memory() > ceiling:
                source = limits.source(allowed, "sql_memory_bytes", "LANCEGATE_SQL_MEMORY_BYTES")
                raise TooLarge(f"The query needs over {memory} bytes of memory ({source}).")
            if is_canceled():
                raise canceled()
        return self._pipe.recv()


@contextmanager
def _waiting_for(places: Places, user: str, most: int, busy: Throttled, is_canceled: IsCanceled) -> Iterator[None]:
    if places.waiting(user) >= settings.MAX_QUEUED_REQUESTS_PER_USER:
        raise busy
    claim, deadline = places.claim(user, most), time.monotonic() + settings.QUEUE_SECONDS
    try:
        while not (claim.done() or futures.wait([claim], 0.25).done):
            if is_canceled():
                raise canceled()
            if time.monotonic() > deadline:
                raise busy
        yield
    finally:
        places.leave(user, claim)


class Pool:
    def __init__(self, size: int, most_behind_jobs: int) -> None:
        self._size = size
        self._idle: list[Process] = []
        self._running = 0
        self._counting = threading.Lock()
        self._places = Places(size)
        self._behind_jobs = Places(most_behind_jobs)
        self._ingests = Places(settings.WEB_THREADS)
        self._expected_at = time.monotonic()

    def expect_use(self) -> None:
        self._expected_at = time.monotonic()
        if settings.SQL_SPARE_PROCESS and not self._running:
            with suppress(OSError):  # a statement then fails with the reason
                self._start_spare()

    def end_unused(self) -> None:
        while True:
            time.sleep(usage.IN_USE.total_seconds() / 10)
            with self._counting:
                while self._idle and time.monotonic() - self._expected_at > usage.IN_USE.total_seconds():
                    self._idle.pop().kill()

    def run(self, request: Request, file: IO[bytes], is_canceled: IsCanceled) -> Report:
        def watch() -> bool:
            # Start a spare process, or the next statement would have to wait for one.
            if next(looks) * CHECK_SECONDS > SPARE_AFTER_SECONDS:
                self._start_spare()
            return is_canceled()

        user, looks = request.caller.viewed_by or request.caller.user, itertools.count()
        allowed = limits.of_user(user)
        with visits.resting(), self._place(user, allowed, is_canceled):
            with self._counting:
                process = self._take()
                self._running += 1
            try:
                return process.run(request, file, allowed, watch)
            finally:
                if not (is_kept := process.is_idle and not process.is_bloated):
                    process.kill()
                with self._counting:
                    self._idle += [process] * is_kept
                    self._running -= 1
                    self._expected_at = time.monotonic()

    def _start_spare(self) -> None:
        with self._counting:
            if not self._idle and self._running < self._size:
                self._idle.append(Process())

    def _place(self, user: str, allowed: Limits, is_canceled: IsCanceled) -> AbstractContextManager[None]:
        source = limits.source(allowed, "sql_processes", "half of LANCEGATE_SQL_PROCESSES")
        busy = Throttled(f"No SQL process is free for you. You may use {allowed.sql_processes} at once ({source}).")
        return _waiting_for(self._places, user, allowed.sql_processes, busy, is_canceled)

    def place_to_ingest(self, user: str, is_canceled: IsCanceled) -> AbstractContextManager[None]:
        """Wait for the user's turn to ingest. Ingests run in Flight's own threads, whose number nothing else limits."""
        allowed = limits.of_user(user)
        source = limits.source(allowed, "requests", "half of LANCEGATE_WEB_THREADS")
        busy = Throttled(f"Too many ingests are running. You may run {allowed.requests} at once ({source}).")
        return _waiting_for(self._ingests, user, allowed.requests, busy, is_canceled)

    @contextmanager
    def place_to_wait(self, user: str, refusal: LancegateError) -> Iterator[None]:
        """Hold a slot while a statement waits for its job. Slots are fewer than a user's threads, so queries run."""
        claim = self._behind_jobs.claim(user)
        try:
            if not claim.done():
                raise refusal
            yield
        finally:
            self._behind_jobs.leave(user, claim)

    def _take(self) -> Process:
        """Take the idle process that was used last, as it has the warmest caches."""
        while self._idle:
            if (process := self._idle.pop()).is_alive:
                return process
            process.kill()
        return Process()


_making = threading.Lock()


@functools.cache
def _made() -> Pool:
    pool = Pool(settings.SQL_PROCESSES, max(settings.WEB_THREADS * 3 // 4, 1))
    threading.Thread(target=pool.end_unused, name="unused SQL processes", daemon=True).start()
    return pool


def shared() -> Pool:
    with _making:
        return _made()
