import sys

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import include, path, re_path

from lancegate.core.errors import LancegateError
from lancegate.core.outages import known_cause
from lancegate.protocol.views import dispatch
from lancegate.site import health

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("api/", include("lancegate.api.urls")),
    path("hooks/", include("lancegate.hooks.urls")),
    re_path(r"^(?:v1|admin/authz|admin/table)/", dispatch),
    path("admin/lance/", include("lancegate.api.blob_urls")),
    path("", include("lancegate_console.urls")),
]

handler404 = "lancegate_console.pages.not_found"


def handler500(request: HttpRequest) -> HttpResponse:
    """Django calls it while the error is being handled."""
    error = known_cause(sys.exception()) or LancegateError("The server failed. Its log has the details.")
    return JsonResponse(error.body(), status=error.status)
