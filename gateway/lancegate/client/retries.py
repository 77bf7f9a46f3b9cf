"""An HTTP client that sends a request again when its reply is lost. The server makes a repeated write only once."""

import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx

RETRIES = 6
FIRST_PAUSE_SECONDS = 0.25  # each is twice the last, so that together they outlast a restart of the server
_TRY_AGAIN = (429, 502, 503, 504)


@dataclass(frozen=True)
class Body:
    """A large body that can be sent again: ``pieces`` gives it from its start each time."""

    pieces: Callable[[], Iterator[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return self.pieces()


class RetryingClient(httpx.Client):
    def __init__(self, retries: int = RETRIES, **options: Any) -> None:
        super().__init__(**options)
        self._retries, self._has_connected = retries, False

    def call(self, method: str, url: str, *, headers: dict[str, str] | None = None, **request: Any) -> httpx.Response:
        """As ``request``, with one ``x-request-id`` for all tries. An address that has never answered is not waited
        for, and a body that can be read only once is sent only once."""
        headers = {"x-request-id": uuid.uuid4().hex, **(headers or {})}
        retries = self._retries if isinstance(request.get("content", b""), bytes | Body) else 0
        for number in range(retries):
            try:
                reply = self.request(method, url, headers=headers, **request)
            except httpx.TransportError as error:
                is_wrong = isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError)
                if is_wrong or (
                    isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_connected
                ):
                    raise
            else:
                if reply.status_code not in _TRY_AGAIN:
                    self._has_connected = True
                    return reply
            self._has_connected = True
            time.sleep(FIRST_PAUSE_SECONDS * 2**number)
        return self.request(method, url, headers=headers, **request)
