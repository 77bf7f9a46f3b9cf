from csp.decorators import csp_update
from django.urls import include, path, re_path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from lancegate.core.modules import gather
from lancegate.entrances.api.errors import no_such_route

# Swagger UI styles its elements inline.
docs = csp_update({"style-src": ["'self'", "'unsafe-inline'"]})(SpectacularSwaggerSplitView.as_view(url_name="openapi"))

urlpatterns = [
    path("v1/openapi.json", SpectacularJSONAPIView.as_view(), name="openapi"),
    path("v1/docs", docs, name="api-docs"),
    path("v1/", include((gather("lancegate.entrances.api.routes", "urlpatterns"), "api"))),
    re_path("", no_such_route),
]
