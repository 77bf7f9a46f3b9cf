"""The process in which jobs and partitions run, one after another.

It is started afresh, never forked: Lance hangs after a fork.
"""

import os
import queue
import signal
import sys
from multiprocessing.connection import Connection

import django

from lancegate.core.processes.deep_stacks import start_working
from lancegate.core.processes.loading import loading

Order = tuple[bool, int, int]  # whether it is a partition, its row's key, and the attempt


def main(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the worker to handle
    os.set_inheritable(descriptor, False)
    worker = Connection(descriptor)
    orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
    start_working("jobs", lambda: _serve(orders, worker))
    try:
        while True:
            orders.put(worker.recv())
    finally:
        os._exit(0)  # the worker is gone, and another will be given its work


def _serve(orders: "queue.SimpleQueue[Order]", worker: Connection) -> None:
    with loading():
        django.setup()

        from django.db import close_old_connections

        from lancegate.records.audit import log
        from lancegate.services.automation import job_attempts
        from lancegate.services.automation.kinds import all_kinds

        all_kinds()
    while True:
        is_partition, *order = orders.get()
        close_old_connections()
        (job_attempts.attempt_partition if is_partition else job_attempts.attempt)(*order)
        log.flush()
        worker.send("done")


if __name__ == "__main__":
    main(int(sys.argv[1]))
