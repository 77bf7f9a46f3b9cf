from django.http import HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST

from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.views import View, operation
from lancegate.services import metrics


class Metrics(View, path="metrics"):
    content_negotiation_class = AnyAccept  # scrapers do not accept JSON

    @operation(responses={(200, "text/plain"): str})
    def get(self) -> HttpResponse:
        """Metrics in Prometheus's text format."""
        return HttpResponse(metrics.exposition(self.caller), CONTENT_TYPE_LATEST)
