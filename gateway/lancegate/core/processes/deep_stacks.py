"""The thread on which a SQL or job process does its work."""

import os
import sys
import threading
from collections.abc import Callable

# DataFusion plans by recursion, on the thread that calls it.
STACK_BYTES = 256 * 2**20


def start_working(name: str, work: Callable[[], None]) -> None:
    """Run ``work`` on a thread with a deep stack. When it returns or raises, the process ends as failed."""

    def run() -> None:
        try:
            work()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)

    threading.stack_size(STACK_BYTES)
    threading.Thread(target=run, name=name, daemon=True).start()
    threading.stack_size(0)
