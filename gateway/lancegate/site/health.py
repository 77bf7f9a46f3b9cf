"""``/readyz``. It is public, and says nothing of any table."""

import os

from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse

from lancegate.core.errors import Unavailable
from lancegate.records.jobs import presence
from lancegate.site.processes import WEB, all_processes
from lancegate.site.supervisor import RUNS_EVERY_ROLE


def readyz(request: HttpRequest) -> JsonResponse:
    roles = [process.role for process in all_processes() if process.role != WEB]
    try:
        absent = presence.absent(roles, here=RUNS_EVERY_ROLE in os.environ)
    except DatabaseError:
        absent = ["database"]
    if absent:
        return JsonResponse(Unavailable(f"Not ready: {', '.join(absent)}.").body(), status=503)
    return JsonResponse({"status": "ready"})
