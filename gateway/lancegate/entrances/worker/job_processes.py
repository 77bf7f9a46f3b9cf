"""The worker's side of its job processes: starting them ahead of need, and ending them."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe

from lancegate.records.jobs.models import Job, Partition

IDLE_SECONDS = 60
# After a job this long a process is replaced, which gives its memory back and costs little by comparison.
LONG_JOB_SECONDS = 30


class JobProcess:
    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", "lancegate.entrances.worker.job_process", str(theirs.fileno())]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self.idle_since = time.monotonic()
        self.is_busy = False

    def begin(self, work: Job | Partition) -> None:
        self.is_busy = True
        with suppress(OSError):  # if the process has died, ``wait`` will notice
            self._pipe.send((isinstance(work, Partition), work.pk, work.attempt))

    def wait(self, seconds: float) -> bool:
        """Whether the attempt is over. If the process is then still ``is_busy``, it has died."""
        with suppress(EOFError, OSError):
            if not self._pipe.poll(seconds):
                return False
            self._pipe.recv()
            self.is_busy = False
        return True

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def end(self) -> str:
        """Kill the process, and return its exit status or signal in words."""
        self._process.kill()
        self._pipe.close()
        status = self._process.wait()
        return f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"


class JobProcesses:
    """Loading Lance takes longer than most jobs do, so processes are used again and ``spares`` are kept ready."""

    def __init__(self, spares: int) -> None:
        self._spares = spares
        self._idle: list[JobProcess] = []  # the one used last is at the end
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self) -> Iterator[JobProcess]:
        with self._lock:
            self._forget_dead()
            process = self._idle.pop() if self._idle else JobProcess()
        since = time.monotonic()
        try:
            yield process
        finally:
            process.idle_since = time.monotonic()
            if process.is_busy or process.idle_since - since > LONG_JOB_SECONDS:
                process.end()
            else:
                with self._lock:
                    self._idle.append(process)

    def tend(self, *, keeps_spares: bool) -> None:
        spares = self._spares if keeps_spares else 0
        with self._lock:
            self._forget_dead()
            while len(self._idle) > spares and time.monotonic() - self._idle[0].idle_since > IDLE_SECONDS:
                self._idle.pop(0).end()
            while len(self._idle) < spares:
                self._idle.insert(0, JobProcess())

    def _forget_dead(self) -> None:
        self._idle = [process for process in self._idle if process.is_alive]
