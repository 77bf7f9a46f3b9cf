"""Starts a server's processes, starts one again when it dies, and stops them all.

They are forks of the supervisor, so that the libraries which it has loaded take time and memory only once. Lance can
hang after a fork, so the supervisor never loads it.
"""

import importlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

from setproctitle import setproctitle

from lancegate.core.processes.loading import loading

logger = logging.getLogger(__name__)

RUNS_EVERY_ROLE = "LANCEGATE_RUNS_EVERY_ROLE"  # when set, /readyz checks only this machine's processes
START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # other systems' libraries do not survive a fork
EXIT_SECONDS = 1.5  # how long a process gets to exit after the grace period for requests
MAX_RESTART_DELAY = 10
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# The largest modules that two or more processes need, which are imported once before forking.
SHARED_MODULES = (
    "celery.app.base",
    "django.core.management.commands.migrate",
    "httpx",
    "lancegate.entrances.flight.server",
    "lancegate.entrances.writer.server",
    "pyarrow.dataset",
    "pyarrow.parquet",
    "rest_framework.serializers",
)


class Supervisor:
    """Django must be set up first."""

    def __init__(self) -> None:
        with loading():
            for name in SHARED_MODULES:
                importlib.import_module(name)
        os.environ[RUNS_EVERY_ROLE] = "1"
        self._lifeline = multiprocessing.Pipe(duplex=False)

    def run_once(self, role: str, arguments: Sequence[str]) -> int:
        """Run ``lancegate ROLE ARGUMENTS…`` to its end, and give its exit status. It does not outlive this process."""
        child = Child(role, arguments, self._lifeline)
        try:
            child.process.join()
        finally:
            child.kill()
        return child.process.exitcode or 0

    def run(
        self,
        commands: Mapping[str, Sequence[str]],
        on_exit: Callable[[str], None],
        grace_seconds: float,
        last: Container[str],
    ) -> None:
        """Run ``lancegate ROLE ARGUMENTS…`` for each role until SIGTERM, SIGHUP or Ctrl-C.

        The roles in ``last`` stop after the others, whose unfinished requests may need them.
        """
        for name in [name for name in os.environ if name.startswith("LANCEGATE_ADMIN_")]:
            del os.environ[name]
        stopping: list[int] = []
        _on_stop_signals(lambda number, _: stopping.append(number))
        children: list[Child] = []
        try:
            children.extend(Child(role, arguments, self._lifeline) for role, arguments in commands.items())
            while not stopping:
                time.sleep(0.1)
                for child in children:
                    child.tend(on_exit)
        finally:
            deadline = time.monotonic() + grace_seconds + EXIT_SECONDS
            _stop([child for child in children if child.role not in last], deadline)
            _stop([child for child in children if child.role in last], deadline + EXIT_SECONDS)
            for child in children:
                on_exit(child.role)


class Child:
    """One process and whatever it starts, in a process group of their own."""

    def __init__(self, role: str, arguments: Sequence[str], lifeline: tuple[Connection, Connection]) -> None:
        self.role, self._arguments, self._lifeline = role, arguments, lifeline
        self._delay = 0.0
        self._restart_at: float | None = None
        self._start()

    def _start(self) -> None:
        from django.db import connections

        connections.close_all()  # a fork cannot share a database connection
        self._started, self._restart_at = time.monotonic(), None
        self.process = multiprocessing.get_context(START_METHOD).Process(  # type: ignore[attr-defined]
            target=_become, args=(self.role, self._arguments, *self._lifeline)
        )
        # Until the child has dropped the supervisor's handlers, a signal must wait.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def tend(self, on_exit: Callable[[str], None]) -> None:
        """Restart it if it has ended, waiting longer each time that it ends soon after starting."""
        now = time.monotonic()
        if self._restart_at is None and (status := self.process.exitcode) is not None:
            logger.warning("The %s ended with status %s, and will be started again", self.role, status)
            self.kill()
            on_exit(self.role)
            self._delay = min(self._delay * 2 + 0.25, MAX_RESTART_DELAY) if now - self._started < 10 else 0
            self._restart_at = now + self._delay
        if self._restart_at is not None and now >= self._restart_at:
            self._start()

    def kill(self) -> None:
        if self._restart_at is None:
            self.process.kill()  # it may not have made its group yet
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.join()


def _stop(children: Sequence[Child], deadline: float) -> None:
    for child in children:
        child.process.terminate()
    for child in children:
        child.process.join(max(deadline - time.monotonic(), 0))
        child.kill()


def _on_stop_signals(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # keep ignoring SIGHUP under nohup
            signal.signal(number, handler)


def _become(role: str, arguments: Sequence[str], lifeline: Connection, supervisors_end: Connection) -> None:
    def follow_supervisor() -> None:
        lifeline.poll(None)  # nothing is ever sent, so this ends when the supervisor does
        os.killpg(0, signal.SIGKILL)

    os.setpgid(0, 0)
    supervisors_end.close()
    setproctitle(f"lancegate {role}")
    _on_stop_signals(signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=follow_supervisor, name="supervisor-watch", daemon=True).start()
    importlib.import_module("lancegate.site.cli").main([role, *arguments], prog_name="lancegate")
