from csp.decorators import csp_update
from django.urls import include, path, re_path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from lancegate.core.modules import import_all
from lancegate.entrances.api import views
from lancegate.entrances.api.errors import no_such_route

import_all("lancegate.entrances.api.routes")
# The first route that matches wins, so their order must not depend on which module imports which.
by_module = sorted(views.routes, key=lambda route: route.callback.__module__)

# Swagger UI styles its elements inline.
docs = csp_update({"style-src": ["'self'", "'unsafe-inline'"]})(SpectacularSwaggerSplitView.as_view(url_name="openapi"))

urlpatterns = [
    path("v1/openapi.json", SpectacularJSONAPIView.as_view(), name="openapi"),
    path("v1/docs", docs, name="api-docs"),
    path("v1/", include((by_module, "api"))),
    re_path("", no_such_route),
]
