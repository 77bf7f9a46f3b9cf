"""The process in which sinks run, each on a thread. When its input closes, they commit what they hold and it ends."""

import os
import signal
import sys
import threading

import django

from lancegate.core.processes.loading import loading


def main() -> None:
    ending: list[object] = []
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the scheduler to handle
    signal.signal(signal.SIGTERM, lambda number, _: ending.append(number))
    threading.Thread(target=lambda: ending.append(os.read(sys.stdin.fileno(), 1)), name="input", daemon=True).start()
    with loading():
        django.setup()
        from lancegate.records.audit import log
        from lancegate.services.transfers.sinks import running

    running.run_all(lambda: bool(ending))
    log.flush()


if __name__ == "__main__":
    main()
