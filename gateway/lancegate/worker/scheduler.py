"""Runs each duty on a thread of its own, so that a slow one delays no other."""

import logging
import threading
import time

from django.db import close_old_connections

from lancegate.core.modules import gather
from lancegate.jobs import presence
from lancegate.worker.duties import Duty

logger = logging.getLogger(__name__)

ROLE = "scheduler"


def run() -> None:
    for duty in gather("lancegate.worker.duties", "duties"):
        threading.Thread(target=_repeat, args=[duty], name=duty.name, daemon=True).start()
    presence.keep_announcing(ROLE)
    threading.Event().wait()


def _repeat(duty: Duty) -> None:
    while True:
        try:
            duty.run()
        except Exception:
            logger.exception("The duty %r failed, and will run again", duty.name)
        close_old_connections()
        time.sleep(duty.every_seconds)
