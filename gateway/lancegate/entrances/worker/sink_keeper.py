"""Keeps the sinks' process alive while any sink is enabled. A server without sinks pays only for that check."""

import logging
import subprocess
import sys
import threading
import time
from contextlib import suppress

from lancegate.records.sinks.models import Sink

logger = logging.getLogger(__name__)

RESTART_SECONDS = 5
STOP_SECONDS = 6  # less than the supervisor waits for the scheduler


class SinkProcess:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._not_before = 0.0
        self._lock = threading.Lock()

    def tend(self) -> None:
        is_needed = Sink.objects.filter(enabled=True).exists()
        with self._lock:
            if self._process is not None and (status := self._process.poll()) is not None:
                if status:
                    logger.warning("The sinks' process ended with status %s", status)
                self._ask_to_stop()
                self._process = None
            if not is_needed:
                self._ask_to_stop()
            elif self._process is None and time.monotonic() >= self._not_before:
                self._not_before = time.monotonic() + RESTART_SECONDS
                command = [sys.executable, "-P", "-m", "lancegate.entrances.worker.sink_process"]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE)

    def stop(self) -> None:
        with self._lock, suppress(subprocess.TimeoutExpired):
            self._not_before = float("inf")
            self._ask_to_stop()
            if self._process is not None:
                self._process.wait(STOP_SECONDS)

    def _ask_to_stop(self) -> None:
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()
