from typing import Any

from django.http import HttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from prometheus_client import CONTENT_TYPE_LATEST
from rest_framework.request import Request

from lancegate.entrances.api.views import View
from lancegate.services import metrics


class Metrics(View):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)  # scrapers do not accept JSON

    @extend_schema(responses={(200, "text/plain"): str})
    def get(self, request: Request) -> HttpResponse:
        """Metrics in Prometheus's text format."""
        return HttpResponse(metrics.exposition(self.caller), CONTENT_TYPE_LATEST)


urlpatterns = [path("metrics", Metrics.as_view())]
