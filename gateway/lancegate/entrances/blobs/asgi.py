"""The few ASGI types and functions that the blob route and the bridge to Django need."""

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from lancegate.core.errors import LancegateError

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Header = tuple[bytes, bytes]

RETRY_AFTER: Header = (b"retry-after", b"1")  # goes with every 429


async def send_whole(send: Send, status: int, headers: Iterable[Header], body: bytes = b"") -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def send_error(send: Send, error: LancegateError, headers: Iterable[Header] = ()) -> None:
    body = json.dumps(error.body()).encode()
    own = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if error.status == 401:
        own.append((b"www-authenticate", b"Bearer"))
    if error.status == 429:
        own.append(RETRY_AFTER)
    await send_whole(send, error.status, [*own, *headers], body)


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
