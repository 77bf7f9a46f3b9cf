"""Runs each duty on a thread of its own, so that a slow one delays no other."""

import logging
import signal
import threading
import time
from contextlib import suppress

from django.db import close_old_connections, connection

from lancegate.audit import log
from lancegate.core.loading import loading
from lancegate.core.modules import gather
from lancegate.jobs import presence
from lancegate.worker.duties import Duty

logger = logging.getLogger(__name__)

ROLE = "scheduler"


def run() -> None:
    with loading():
        duties: list[Duty] = gather("lancegate.worker.duties", "duties")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for duty in duties:
        threading.Thread(target=_repeat, args=[duty], name=duty.name, daemon=True).start()
    presence.keep_announcing(ROLE)
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for duty in duties:
        if duty.on_stop is not None:
            duty.on_stop()
    signal.raise_signal(signal.SIGTERM)  # an ordinary exit would tear Lance down under the duties' threads


def _repeat(duty: Duty) -> None:
    while True:
        try:
            with log.attempting():
                duty.run()
        except Exception:
            logger.exception("The duty %r failed, and will run again", duty.name)
        if duty.every_seconds > 5:  # PostgreSQL allows few connections, so a duty that rests longer gives its own back
            connection.close()
        close_old_connections()
        time.sleep(duty.every_seconds)
