"""How the other processes call the writer: its secret and its two requests."""

import functools
import http.client
import json
import logging
import threading
import time
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

import pyarrow as pa
from django.conf import settings
from django.utils.crypto import salted_hmac

from lancegate.core import fences
from lancegate.core.errors import InvalidInput, TableUnreadable, Unavailable
from lancegate.core.packing import as_stream
from lancegate.door import writer_address

logger = logging.getLogger(__name__)

REPLY_SECONDS = 120
_RETRY_SECONDS = 0.1
_REFUSALS = {error.status: error for error in (InvalidInput, TableUnreadable)}

_local = threading.local()  # each thread keeps a connection open


@functools.cache
def authorization() -> str:
    return f"Bearer {salted_hmac('lancegate.writer', 'call', algorithm='sha256').hexdigest()}"


def put(table_id: UUID, rows: pa.Table, give_up: float) -> int:
    """Returns the bytes that await compaction. ``give_up`` is when to stop waiting for a writer that is starting."""
    return int(_call(f"/tables/{table_id}/put", as_stream(rows), give_up)["fresh_bytes"])


def seal(table_id: UUID) -> None:
    _call(f"/tables/{table_id}/seal", b"", time.monotonic() + settings.WRITER_WAIT_SECONDS)


def _call(path: str, body: bytes, give_up: float) -> Any:
    """Both requests may be repeated. The writer drops one whose connection has closed, so none lands late."""
    fences.check()
    while True:
        connection = vars(_local).pop("connection", None)
        was_open = connection is not None
        try:
            connection = connection or _connect()
            connection.request("POST", path, body, {"authorization": authorization()})
            reply = connection.getresponse()
            answer = json.loads(reply.read())
            break
        except (OSError, ValueError, http.client.HTTPException) as error:
            if connection is not None:
                connection.close()
            if isinstance(error, TimeoutError) or not (was_open or time.monotonic() < give_up):
                logger.warning("Cannot reach the writer: %r", error)
                raise Unavailable("The writer process is not answering. Try again.") from error
            time.sleep(0 if was_open else _RETRY_SECONDS)
    _local.connection = connection
    if reply.status != 200:
        raise _REFUSALS.get(reply.status, Unavailable)(answer["error"])
    return answer


def _connect() -> http.client.HTTPConnection:
    url = urlsplit(writer_address.find())
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    if not url.hostname:
        raise ValueError("LANCEGATE_WRITER_URL must be like http://writer:8402")
    return kind(url.hostname, url.port, timeout=REPLY_SECONDS)
