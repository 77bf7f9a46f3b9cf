import importlib
import pkgutil

from django.conf import settings
from django.urls import URLPattern, URLResolver, include, path

from lancegate_console import pages, screens

for module in pkgutil.walk_packages(screens.__path__, f"{screens.__name__}."):
    importlib.import_module(module.name)

urlpatterns: list[URLPattern | URLResolver] = [*pages.routes]
if settings.OIDC_ISSUER:
    urlpatterns.append(path("sign-in/", include("lancegate_console.provider_sign_in")))
