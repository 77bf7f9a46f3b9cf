"""The web server's outermost layer: what a reverse proxy changes is put right before any route sees it."""

from django.conf import settings
from granian.utils.proxies import wrap_asgi_with_proxy_headers

from lancegate.entrances.blobs.asgi import Receive, Scope, Send
from lancegate.site import asgi


async def _without_prefix(scope: Scope, receive: Receive, send: Send) -> None:
    """Some proxies take the prefix off and some pass it on, so both forms are served."""
    prefix = settings.PATH_PREFIX
    if f"{scope['path']}/".startswith(f"{prefix}/"):
        scope["path"] = scope["path"].removeprefix(prefix) or "/"
        scope["raw_path"] = scope["raw_path"].removeprefix(prefix.encode()) or b"/"
    await asgi.application(scope, receive, send)


application = _without_prefix if settings.PATH_PREFIX else asgi.application
if settings.TRUSTED_PROXIES:
    application = wrap_asgi_with_proxy_headers(application, settings.TRUSTED_PROXIES)
