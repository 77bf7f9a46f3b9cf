"""Runs each task on a thread of its own, so that a slow one delays no other."""

import logging
import signal
import threading
import time
from contextlib import suppress

from django.db import close_old_connections, connection

from lancegate.entrances.worker.periodic_tasks import TASKS, PeriodicTask
from lancegate.records.audit import log
from lancegate.records.erasure import noticing
from lancegate.records.jobs import presence

logger = logging.getLogger(__name__)

ROLE = "scheduler"


def run() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for task in TASKS:
        threading.Thread(target=_repeat, args=[task], name=task.name, daemon=True).start()
    presence.keep_announcing(ROLE)
    noticing.keep_watching()
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for task in TASKS:
        if task.on_stop is not None:
            task.on_stop()
    signal.raise_signal(signal.SIGTERM)  # an ordinary exit would tear Lance down under the tasks' threads


def _repeat(task: PeriodicTask) -> None:
    while True:
        try:
            with log.attempting():
                task.run()
        except Exception:
            logger.exception("The periodic task %r failed, and will run again", task.name)
        if task.every_seconds > 5:  # PostgreSQL allows few connections, so an infrequent task closes its own
            connection.close()
        close_old_connections()
        time.sleep(task.every_seconds)
