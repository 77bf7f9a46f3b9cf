"""The threads that write a process's counts to the database."""

import logging
import threading
import time
from collections.abc import Callable

logger = logging.getLogger(__name__)


def start(name: str, flush: Callable[[], None], seconds: float) -> threading.Thread:
    """Start a thread that calls ``flush`` at intervals. It survives errors, or no later count would be written."""

    def for_ever() -> None:
        while True:
            time.sleep(seconds)
            try:
                flush()
            except Exception:
                logger.exception("The thread %s could not write its counts", name)

    thread = threading.Thread(target=for_ever, name=name, daemon=True)
    thread.start()
    return thread
