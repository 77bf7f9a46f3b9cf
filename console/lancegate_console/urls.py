from django.conf import settings
from django.urls import URLPattern, URLResolver, include, path

from lancegate.core.modules import import_all
from lancegate_console import pages

import_all("lancegate_console.screens")

urlpatterns: list[URLPattern | URLResolver] = [*pages.routes]
if settings.OIDC_ISSUER:
    urlpatterns.append(path("sign-in/", include("lancegate_console.provider_sign_in")))
