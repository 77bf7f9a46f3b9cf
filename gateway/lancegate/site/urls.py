"""The stock clients' routes are not here: ``handlers.respond`` takes them first."""

import sys

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import include, path

from lancegate.core.errors import LancegateError
from lancegate.core.outages import known_cause
from lancegate.site import health

urlpatterns = [
    path("readyz", health.readyz),
    path("api/", include("lancegate.entrances.api.urls")),
    path("hooks/", include("lancegate.entrances.triggers.urls")),
    path("admin/lance/", include("lancegate.entrances.api.blob_urls")),
    path("", include("lancegate.entrances.mcp.urls")),
    path("", include("lancegate_console.urls")),
]

handler404 = "lancegate_console.pages.not_found"


def handler500(request: HttpRequest) -> HttpResponse:
    """The reply to an unhandled error. Django calls this while handling it, so ``sys.exception`` gives the error."""
    error = known_cause(sys.exception()) or LancegateError("The server failed. Its log has the details.")
    if "text/html" in request.headers.get("accept", ""):  # drawn without the request, which would need the database
        page = render_to_string("error.html", {"title": "That did not work", "problem": error.message})
        return HttpResponse(page, status=error.status)
    return JsonResponse(error.body(), status=error.status)
