"""What ``services.sql.pool`` starts. Its one argument is the file descriptor of the pipe to the entrance."""

import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

import django

from lancegate.core.loading import loading

# DataFusion plans by recursion, on the thread that calls it.
STACK_BYTES = 256 * 2**20


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the entrance too, which decides
    with loading():
        django.setup()

        from lancegate.audit import log
        from lancegate.services.sql import worker

    def work() -> None:
        try:
            worker.serve(Connection(int(sys.argv[1])))
        except OSError:  # the entrance is gone
            pass
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)

    threading.stack_size(STACK_BYTES)
    threading.Thread(target=work, name="statements", daemon=True).start()
    threading.stack_size(0)
    os.read(sys.stdin.fileno(), 1)
    log.flush()
    os._exit(0)  # without waiting for a query that nobody will read


if __name__ == "__main__":
    main()
