"""How the other processes call the writer.

A connection shows the secret in an HTTP request, and is then upgraded, since reading HTTP heads would take a twentieth
of an upsert's time. A call is a line of JSON, ``[action, table id, size]``, and that many bytes of Arrow. Its reply is
the line ``[status, answer]``.
"""

import functools
import http.client
import json
import logging
import socket
import ssl
import threading
import time
from contextlib import closing
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

import pyarrow as pa
from django.conf import settings
from django.utils.crypto import salted_hmac

from lancegate.core.arrow.packing import as_stream
from lancegate.core.errors import InvalidInput, TableUnreadable, Unavailable
from lancegate.core.processes import fences
from lancegate.door.lsm import writer_address

logger = logging.getLogger(__name__)

REPLY_SECONDS = 120
UPGRADE = {"connection": "upgrade", "upgrade": "lancegate-writer"}
_RETRY_SECONDS = 0.1
_REFUSALS = {error.status: error for error in (InvalidInput, TableUnreadable)}

_local = threading.local()  # each thread keeps a connection open


@functools.cache
def authorization() -> str:
    return f"Bearer {salted_hmac('lancegate.writer', 'call', algorithm='sha256').hexdigest()}"


def as_line(*values: object) -> bytes:
    return json.dumps(values).encode() + b"\n"


def put(table_id: UUID, rows: pa.Table, give_up: float) -> int:
    """Returns the bytes that await compaction. ``give_up`` is when to stop waiting for a writer that is starting."""
    return int(_call("put", table_id, as_stream(rows), give_up))


def seal(table_id: UUID) -> None:
    _call("seal", table_id, b"", time.monotonic() + settings.WRITER_WAIT_SECONDS)


def _call(action: str, table_id: UUID, body: bytes, give_up: float) -> Any:
    """Call the writer, with retries. Both actions are idempotent, and none lands after its connection has closed."""
    fences.check()
    while True:
        link = vars(_local).pop("link", None)
        was_open = link is not None
        try:
            link = link or _connect()
            link.sendall(as_line(action, str(table_id), len(body)) + body)
            with link.makefile("rb") as replies:
                status, answer = json.loads(replies.readline())
            break
        except (OSError, ValueError, http.client.HTTPException) as error:
            if link is not None:
                link.close()
            if isinstance(error, TimeoutError) or not (was_open or time.monotonic() < give_up):
                logger.warning("Cannot reach the writer: %r", error)
                raise Unavailable("The writer process is not answering. Try again.") from error
            time.sleep(0 if was_open else _RETRY_SECONDS)
    _local.link = link
    if status != 200:
        raise _REFUSALS.get(status, Unavailable)(answer)
    return answer


def _connection() -> http.client.HTTPConnection:
    """Connect to the writer. Its certificate must match a recorded fingerprint or, for a proxy, the host's name."""
    url = urlsplit(writer_address.find())
    if not url.hostname:
        raise ValueError("LANCEGATE_WRITER_URL must be like http://writer:8402")
    if url.scheme != "https":
        return http.client.HTTPConnection(url.hostname, url.port, timeout=REPLY_SECONDS)
    pinning = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    pinning.check_hostname, pinning.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection(url.hostname, url.port, timeout=REPLY_SECONDS, context=pinning)
    connection.connect()
    if writer_address.is_a_writers(connection.sock.getpeercert(binary_form=True) or b""):
        return connection
    connection.close()
    return http.client.HTTPSConnection(url.hostname, url.port, timeout=REPLY_SECONDS)


def _connect() -> socket.socket:
    with closing(_connection()) as connection:
        connection.request("GET", "/", headers={"authorization": authorization(), **UPGRADE})
        if (status := connection.getresponse().status) != HTTPStatus.SWITCHING_PROTOCOLS:
            raise Unavailable(f"The writer answered {status}. Every process needs the same LANCEGATE_SECRET_KEY.")
        link: socket.socket = connection.sock
        connection.sock = None  # detach the socket, so that closing the connection leaves it open
        return link
