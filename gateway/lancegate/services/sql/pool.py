"""The processes that run SQL. One that passes a limit or is canceled is killed, which nothing else notices.

They start when first needed, as new interpreters: a fork of a process that has used Lance can hang.
"""

import functools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import IO, Any

import psutil
from django.conf import settings

from lancegate.core.errors import InvalidInput, LancegateError, Throttled, TooLarge, Unavailable
from lancegate.services.sql.messages import Report, Request, Signal

CHECK_SECONDS = 0.02
START_SECONDS = 120

IsCanceled = Callable[[], bool]


class Stopped(InvalidInput):
    """The statement was ended from outside. Not a 5xx or a 408, which clients would send again."""


def canceled() -> Stopped:
    return Stopped("The statement was canceled, and changed nothing.")


class Process:
    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        # Lance's caches must not pass for a query's memory.
        most = settings.SQL_MEMORY_BYTES // 4
        caches = {
            f"LANCEGATE_{name}": str(min(getattr(settings, name), most))
            for name in ("INDEX_CACHE_BYTES", "METADATA_CACHE_BYTES")
        }
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "lancegate.site.sql_process", str(theirs.fileno())],
                stdin=subprocess.PIPE,  # its closing tells the process that this one is gone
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
        """Allocators keep what a large query has freed."""
        return bool(self._memory() - (self._memory_at_start or 0) > settings.SQL_MEMORY_BYTES * 3 // 4)

    def kill(self) -> None:
        self._child.kill()
        self._child.communicate()
        self._pipe.close()

    def run(self, request: Request, file: IO[bytes], is_canceled: IsCanceled) -> Report:
        self.is_idle = False
        if self._memory_at_start is None:
            self._wait_for_start()
        is_committing = False
        try:
            self._pipe.send(request)
            send_handle(self._pipe, file.fileno(), self._child.pid)
            answer = self._watch(is_canceled)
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

    def _watch(self, is_canceled: IsCanceled) -> Any:
        """DataFusion's own limit covers sorts, joins and groups, but not what a function allocates."""
        seconds, memory = settings.SQL_SECONDS, settings.SQL_MEMORY_BYTES
        deadline, ceiling = time.monotonic() + seconds, self._memory() + memory
        while not self._pipe.poll(CHECK_SECONDS):
            if time.monotonic() > deadline:
                raise Stopped(f"The statement passed its time limit of {seconds:g} seconds (LANCEGATE_SQL_SECONDS).")
            if self._memory() > ceiling:
                raise TooLarge(f"The query needs over {memory} bytes of memory (LANCEGATE_SQL_MEMORY_BYTES).")
            if is_canceled():
                raise canceled()
        return self._pipe.recv()


class Pool:
    def __init__(self, size: int, max_waiting: int) -> None:
        self._size = size
        self._idle: list[Process] = []
        self._slots = threading.BoundedSemaphore(size)
        self._admitted = threading.BoundedSemaphore(size + max_waiting)
        self._behind_jobs = threading.BoundedSemaphore(max(max_waiting // 2, 1))

    def run(self, request: Request, file: IO[bytes], is_canceled: IsCanceled) -> Report:
        with self._slot(is_canceled):
            process = self._take()
            try:
                return process.run(request, file, is_canceled)
            finally:
                if process.is_idle and not process.is_bloated:
                    self._idle.append(process)
                else:
                    process.kill()

    @contextmanager
    def _slot(self, is_canceled: IsCanceled) -> Iterator[None]:
        busy = Throttled(f"All {self._size} SQL processes are busy (LANCEGATE_SQL_PROCESSES). Try again shortly.")
        if not self._admitted.acquire(blocking=False):
            raise busy
        try:
            deadline = time.monotonic() + settings.SQL_SECONDS
            while not self._slots.acquire(timeout=0.25):
                if is_canceled():
                    raise canceled()
                if time.monotonic() > deadline:
                    raise busy
            try:
                yield
            finally:
                self._slots.release()
        finally:
            self._admitted.release()

    @contextmanager
    def place_to_wait(self, refusal: LancegateError) -> Iterator[None]:
        """For a statement that waits for its job. These take only some of the places, so that queries still run."""
        with ExitStack() as held:
            for places in (self._behind_jobs, self._admitted):
                if not places.acquire(blocking=False):
                    raise refusal
                held.callback(places.release)
            yield

    def _take(self) -> Process:
        """The one used last has the warmest caches."""
        while True:
            try:
                process = self._idle.pop()
            except IndexError:
                return Process()
            if process.is_alive:
                return process
            process.kill()


_making = threading.Lock()


@functools.cache
def _made() -> Pool:
    # Whoever waits holds a thread, and some must be left for other requests.
    return Pool(settings.SQL_PROCESSES, max(settings.WEB_THREADS * 7 // 8 - settings.SQL_PROCESSES, 0))


def shared() -> Pool:
    with _making:
        return _made()
