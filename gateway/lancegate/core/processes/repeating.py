"""Background threads that do one small thing at intervals, for as long as their process lives."""

import logging
import threading
import time
from collections.abc import Callable

from django import db

logger = logging.getLogger(__name__)


def start(name: str, work: Callable[[], object], seconds: float) -> threading.Thread:
    """Call ``work`` now and then after each pause. No error ends the thread, since nothing would start it again."""

    def for_ever() -> None:
        while True:
            try:
                work()
            except (db.Error, OSError) as error:
                logger.warning("The thread %s cannot reach the database or the disk: %s", name, error)
                db.connection.close()
            except Exception:
                logger.exception("The thread %s failed, and will run again", name)
            time.sleep(seconds)

    thread = threading.Thread(target=for_ever, name=name, daemon=True)
    thread.start()
    return thread
