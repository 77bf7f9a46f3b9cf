"""How a process on any machine learns of an erasure, even if it never opens that table again."""

from datetime import datetime

from django.db.models import Max

from lancegate.core.processes import caches, repeating
from lancegate.records.erasure.models import Erasure

SECONDS = 5


def latest() -> datetime | None:
    found: datetime | None = Erasure.objects.aggregate(latest=Max("finished_at"))["latest"]
    return found


def keep_watching() -> None:
    repeating.start("erasures", lambda: caches.notice(Erasure, latest()), SECONDS)
