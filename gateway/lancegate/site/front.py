"""What the web server loads. It starts a web process's own threads, and undoes what a reverse proxy changes."""

import sys
from multiprocessing.util import Finalize

from django.conf import settings
from granian.utils.proxies import wrap_asgi_with_proxy_headers

from lancegate.site import asgi  # sets Django up

# isort: split
from lancegate.door.blobs import disk_cache
from lancegate.door.reads import search
from lancegate.entrances.blobs.asgi import Receive, Scope, Send
from lancegate.records.audit import log, usage
from lancegate.records.erasure import noticing

for flush in (log.flush, usage.flush):
    Finalize(None, flush, exitpriority=0)  # a forked worker ends without calling `atexit`
usage.keep_flushing()
disk_cache.start()
search.hold_columns()
noticing.keep_watching()
sys.setswitchinterval(0.001)  # a small request must quickly regain the GIL from a heavy one after each wait
# glibc keeps freed memory for reuse up to twice the largest block that it has freed. With less, each piece of a
# streamed reply would be given back to the system, and the next would fault its pages in again.
bytes(8 * 2**20)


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
