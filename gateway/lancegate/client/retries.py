"""An HTTP client that sends a request again when its reply is lost. The server makes a repeated write only once."""

import functools
import json
import os
import ssl
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import httpx

from lancegate.client import direct
from lancegate.client.errors import ServerError, Unreachable, retry_after

RETRIES = 6
FIRST_PAUSE_SECONDS = 0.25  # doubles with each retry, so that the retries outlast a restart of the server
MAX_READ_PAUSE_SECONDS = 5
TRY_AGAIN = (429, 502, 503, 504)
READ_FAILURES = (httpx.TransportError, EOFError, ServerError)


@dataclass(frozen=True)
class Body:
    """A large body that can be sent again: ``pieces`` gives it from its start each time."""

    pieces: Callable[[], Iterator[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return self.pieces()


@functools.lru_cache(maxsize=1)
def _tls(*trusted: str | None) -> ssl.SSLContext:
    """A cached TLS context, since loading the certificates takes as long as dozens of requests."""
    return httpx.create_ssl_context()


class RetryingClient(httpx.Client):
    def __init__(self, retries: int = RETRIES, **options: Any) -> None:
        tls = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        super().__init__(verify=tls, **options)
        self._retries, self._has_connected = retries, False
        self._direct = None
        if direct.Connections.can_reach(self.base_url):
            headers = {**self.headers, "accept-encoding": "identity"}
            self._direct = direct.Connections(self.base_url, headers, self.timeout.read, tls)

    def call(
        self, method: str, url: str, *, headers: dict[str, str] | None = None, stream: bool = False, **request: Any
    ) -> httpx.Response:
        """Like ``request``, but with retries that share one ``x-request-id``. With ``stream``, close the reply.

        A failure to connect is not retried if the server has never answered. A body that can be read only once is sent
        only once.
        """
        headers = {"x-request-id": uuid.uuid4().hex, **(headers or {})}
        retries = self._retries if isinstance(request.get("content", b""), bytes | Body) else 0

        def attempt() -> httpx.Response:
            if stream:
                return self.send(self.build_request(method, url, headers=headers, **request), stream=True)
            return self.request(method, url, headers=headers, **request)

        for number in range(retries):
            seconds = FIRST_PAUSE_SECONDS * 2**number
            try:
                reply = attempt()
            except httpx.TransportError as error:
                is_wrong = isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError)
                if is_wrong or (
                    isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_connected
                ):
                    raise
            else:
                if reply.status_code not in TRY_AGAIN:
                    self._has_connected = True
                    return reply
                reply.close()
                seconds = max(seconds, retry_after(reply))
            self._has_connected = True
            time.sleep(seconds)
        return attempt()

    def read(
        self, method: str, target: str, headers: Mapping[str, str] | None = None, body: object = None
    ) -> AbstractContextManager[httpx.Response]:
        """One try at a call that only reads, by the quickest way. ``target`` is a path and a query, both escaped."""
        if self.is_closed:
            raise RuntimeError("The session is closed.")
        headers, content = {"accept-encoding": "identity", **(headers or {})}, None
        if body is not None:
            headers["content-type"], content = "application/json", json.dumps(body).encode()
        if self._direct is None:
            return self.stream(method, target, headers=headers, content=content)
        return self._direct.stream(method, target, headers, content)

    def close(self) -> None:
        super().close()
        if self._direct is not None:
            self._direct.close()


def pause_or_raise(error: Exception, failures: int, retries: int, what: str) -> None:
    """Back off after a failed read, or raise if it is not to be retried.

    ``error`` is one of ``READ_FAILURES``, ``failures`` counts those in a row, and ``what`` starts the error message.
    """
    if isinstance(error, ServerError) and (error.status not in TRY_AGAIN or failures > retries):
        raise error
    if failures > retries:
        raise Unreachable(f"{what}: {error}") from error
    asked = error.retry_after if isinstance(error, ServerError) else 0
    time.sleep(max(min(0.1 * 2 ** (failures - 1), MAX_READ_PAUSE_SECONDS), asked))
