"""The process in which jobs run, one after another. It is started afresh, never forked: Lance hangs after a fork."""

import os
import queue
import signal
import sys
import threading
from multiprocessing.connection import Connection

import django


def main(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the worker to handle
    os.set_inheritable(descriptor, False)
    worker = Connection(descriptor)
    orders: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                orders.put(worker.recv())
        finally:
            os._exit(0)  # the worker is gone, and another will be given its job

    threading.Thread(target=listen, name="orders", daemon=True).start()
    django.setup()

    from django.db import close_old_connections

    from lancegate.audit import log
    from lancegate.services import job_attempts
    from lancegate.services.job_kinds.base import all_kinds

    all_kinds()
    while True:
        order = orders.get()
        close_old_connections()
        job_attempts.attempt(*order)
        log.flush()
        worker.send("done")


if __name__ == "__main__":
    main(int(sys.argv[1]))
