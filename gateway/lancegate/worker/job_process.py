"""The process in which jobs and shares run, one after another.

It is started afresh, never forked: Lance hangs after a fork.
"""

import os
import queue
import signal
import sys
import threading
from multiprocessing.connection import Connection

import django

from lancegate.core.loading import loading

# DataFusion plans by recursion, on the thread that calls it.
STACK_BYTES = 256 * 2**20

Order = tuple[bool, int, int]  # whether it is a share, its row's key, and the attempt


def main(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the worker to handle
    os.set_inheritable(descriptor, False)
    worker = Connection(descriptor)
    orders: queue.SimpleQueue[Order] = queue.SimpleQueue()

    def work() -> None:
        try:
            _serve(orders, worker)
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)

    threading.stack_size(STACK_BYTES)
    threading.Thread(target=work, name="jobs", daemon=True).start()
    threading.stack_size(0)
    try:
        while True:
            orders.put(worker.recv())
    finally:
        os._exit(0)  # the worker is gone, and another will be given its work


def _serve(orders: "queue.SimpleQueue[Order]", worker: Connection) -> None:
    with loading():
        django.setup()

        from django.db import close_old_connections

        from lancegate.audit import log
        from lancegate.services import job_attempts
        from lancegate.services.job_kinds.base import all_kinds

        all_kinds()
    while True:
        is_share, *order = orders.get()
        close_old_connections()
        (job_attempts.attempt_share if is_share else job_attempts.attempt)(*order)
        log.flush()
        worker.send("done")


if __name__ == "__main__":
    main(int(sys.argv[1]))
