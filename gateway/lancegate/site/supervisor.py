"""Starts a server's processes, starts one again when it dies, and stops them all."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress

logger = logging.getLogger(__name__)

SUPERVISED = "LANCEGATE_SUPERVISED"
RUNS_EVERY_ROLE = "LANCEGATE_RUNS_EVERY_ROLE"  # /readyz then asks after this machine's processes, and no others
_MARKS = {SUPERVISED: "1", RUNS_EVERY_ROLE: "1"}
EXIT_SECONDS = 1.5  # what a process gets to end in, once the grace for requests is over
MAX_RESTART_DELAY = 10


def _start(role: str, arguments: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "lancegate.site.cli", role, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env={**environment, **_MARKS}, process_group=0)


def run_once(role: str, arguments: Sequence[str]) -> int:
    """Run ``lancegate ROLE ARGUMENTS…`` to its end, and give its exit status. It does not outlive this process."""
    with _start(role, arguments, os.environ) as process:
        return process.wait()


class Child:
    """One process and whatever it starts, in a process group of their own."""

    def __init__(self, role: str, arguments: Sequence[str]) -> None:
        self.role, self._arguments = role, arguments
        self._delay = 0.0
        self._restart_at: float | None = None
        self._start()

    def _start(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LANCEGATE_ADMIN_")}
        self._started, self._restart_at = time.monotonic(), None
        self._process = _start(self.role, self._arguments, environment)

    def tend(self, on_exit: Callable[[str], None]) -> None:
        """Restart it if it has ended, waiting longer each time that it ends soon after starting."""
        now = time.monotonic()
        if self._restart_at is None and self._process.poll() is not None:
            logger.warning("The %s ended with status %s, and will be started again", self.role, self._process.poll())
            self.kill()
            on_exit(self.role)
            self._delay = min(self._delay * 2 + 0.25, MAX_RESTART_DELAY) if now - self._started < 10 else 0
            self._restart_at = now + self._delay
        if self._restart_at is not None and now >= self._restart_at:
            self._start()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def wait(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))

    def kill(self) -> None:
        if self._restart_at is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()


def supervise(
    commands: Mapping[str, Sequence[str]], on_exit: Callable[[str], None], grace_seconds: float, last: Container[str]
) -> None:
    """Run ``lancegate ROLE ARGUMENTS…`` for each role until SIGTERM, SIGHUP or Ctrl-C.

    The roles in ``last`` stop after the others, whose unfinished requests may need them.
    """
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, lambda number, _: stopping.append(number))
    children: list[Child] = []
    try:
        children.extend(Child(role, arguments) for role, arguments in commands.items())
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


def _stop(children: Sequence[Child], deadline: float) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait(deadline)
        child.kill()


def end_with_supervisor() -> None:
    """In a supervised process: if the supervisor is killed, its end of our stdin closes, and our group follows it."""
    if not os.environ.pop(SUPERVISED, None):
        return

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="supervisor-watch", daemon=True).start()
