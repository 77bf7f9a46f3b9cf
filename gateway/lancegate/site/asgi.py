"""The web server's entry point: blob downloads take a thin route, and everything else goes on to Django."""

import atexit
import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "lancegate.site.settings")
django.setup()

from lancegate.audit import log  # noqa: E402
from lancegate.blobs import route  # noqa: E402
from lancegate.blobs.asgi import Receive, Scope, Send  # noqa: E402
from lancegate.protocol import blob_bytes  # noqa: E402
from lancegate.site.bridge import Bridge  # noqa: E402

_django = Bridge()
atexit.register(log.flush)


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"] == route.PATH and scope["method"] in ("GET", "HEAD"):
        await route.blob_route(scope, receive, send)
    elif scope["method"] in ("GET", "HEAD") and blob_bytes.matches(scope):
        await blob_bytes.blob_route(scope, receive, send)
    else:
        await _django(scope, receive, send)
