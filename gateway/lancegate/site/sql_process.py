"""What ``services.sql.pool`` starts. Its one argument is the file descriptor of the pipe to the entrance."""

import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import django

from lancegate.core.processes.deep_stacks import start_working
from lancegate.core.processes.loading import loading


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C also reaches the parent process, which handles it
    with loading():
        django.setup()

        from lancegate.records.audit import log
        from lancegate.services.sql import worker

    def work() -> None:
        with suppress(OSError):  # the entrance is gone
            worker.serve(Connection(int(sys.argv[1])))

    start_working("statements", work)
    os.read(sys.stdin.fileno(), 1)
    log.flush()
    os._exit(0)  # without waiting for a query that nobody will read


if __name__ == "__main__":
    main()
