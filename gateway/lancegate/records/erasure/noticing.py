"""How a process on any machine learns of an erasure, even if it never opens that table again."""

import threading
import time
from datetime import datetime

from django.db import DatabaseError, connection
from django.db.models import Max

from lancegate.core import caches
from lancegate.records.erasure.models import Erasure

SECONDS = 5


def latest() -> datetime | None:
    found: datetime | None = Erasure.objects.aggregate(latest=Max("finished_at"))["latest"]
    return found


def keep_watching() -> None:
    def for_ever() -> None:
        while True:
            try:
                caches.notice(Erasure, latest())
            except DatabaseError:
                connection.close()
            time.sleep(SECONDS)

    threading.Thread(target=for_ever, name="erasures", daemon=True).start()
