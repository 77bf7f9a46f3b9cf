"""The process in which sinks run, each on a thread. When its input closes, they commit what they hold and it ends."""

import logging
import os
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING
from uuid import UUID

import django
from django.db import DatabaseError, InterfaceError, connection

from lancegate.core.processes.loading import loading

if TYPE_CHECKING:
    from lancegate.services.transfers.sinks.running import Runner

logger = logging.getLogger(__name__)

TEND_SECONDS = 0.5
REPORT_SECONDS = 1
LAST_COMMIT_SECONDS = 60


def main() -> None:
    ending: list[object] = []
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the scheduler to handle
    signal.signal(signal.SIGTERM, lambda number, _: ending.append(number))
    threading.Thread(target=lambda: ending.append(os.read(sys.stdin.fileno(), 1)), name="input", daemon=True).start()
    with loading():
        django.setup()
        from lancegate.records.audit import log
        from lancegate.services.transfers.sinks.running import Runner

    runners: dict[UUID, Runner] = {}
    report_at = 0.0
    while not ending:
        try:
            _tend(runners)
            if time.monotonic() >= report_at:
                report_at = time.monotonic() + REPORT_SECONDS
                for runner in runners.values():
                    runner.report()
        except (DatabaseError, InterfaceError) as error:
            logger.warning("The sinks cannot reach the database: %s", error)
            connection.close()
        time.sleep(TEND_SECONDS)
    for runner in runners.values():
        runner.stopping.set()
    give_up = time.monotonic() + LAST_COMMIT_SECONDS
    for runner in runners.values():
        runner.join(max(give_up - time.monotonic(), 0))
    log.flush()


def _tend(runners: "dict[UUID, Runner]") -> None:
    """Start and stop runners to match the enabled sinks. An edited sink restarts after its old runner's last commit."""
    from lancegate.records.sinks.models import Sink
    from lancegate.services.transfers.sinks.running import Runner

    wanted = dict(Sink.objects.filter(enabled=True).values_list("id", "revision"))
    for sink_id, runner in list(runners.items()):
        if wanted.get(sink_id) != runner.sink.revision:
            runner.stopping.set()
        if not runner.is_alive():
            del runners[sink_id]
    for sink in Sink.objects.filter(id__in=wanted.keys() - runners.keys(), enabled=True):
        runners[sink.id] = Runner(sink)
        runners[sink.id].start()


if __name__ == "__main__":
    main()
