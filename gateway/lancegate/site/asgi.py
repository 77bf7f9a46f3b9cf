"""The web server's entry point: blob downloads take a thin route, and everything else goes on to Django."""

import os

import django

from lancegate.core.processes.loading import loading

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "lancegate.site.settings")

with loading():
    django.setup()

    import lancegate.site.urls  # noqa: F401  Django would load it during the first request
    from lancegate.entrances.blobs import route
    from lancegate.entrances.blobs.asgi import Receive, Scope, Send, send_whole
    from lancegate.entrances.protocol import blob_bytes
    from lancegate.site.bridge import Bridge

_django = Bridge()


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"] == route.PATH and scope["method"] in ("GET", "HEAD"):
        await route.blob_route(scope, receive, send)
    elif scope["method"] in ("GET", "HEAD") and blob_bytes.matches(scope):
        await blob_bytes.blob_route(scope, receive, send)
    elif scope["path"] == "/healthz":  # it waits for no thread and no database
        await send_whole(send, 200, [(b"content-type", b"application/json")], b'{"status": "ok"}')
    else:
        await _django(scope, receive, send)
