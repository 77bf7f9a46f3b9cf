"""``/healthz`` and ``/readyz``. Both are public and say nothing of any table."""

import os

from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse

from lancegate.core.errors import Unavailable
from lancegate.records.jobs import presence
from lancegate.site.processes import WEB, all_processes
from lancegate.site.supervisor import RUNS_EVERY_ROLE


def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


def readyz(request: HttpRequest) -> JsonResponse:
    roles = [process.role for process in all_processes() if process.role != WEB]
    try:
        absent = presence.absent(roles, here=RUNS_EVERY_ROLE in os.environ)
    except DatabaseError:
        absent = ["database"]
    if absent:
        return JsonResponse(Unavailable(f"Not ready: {', '.join(absent)}.").body(), status=503)
    return JsonResponse({"status": "ready"})
