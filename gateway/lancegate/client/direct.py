"""Reads over the standard library's connections, for the calls that a program makes by the thousand.

For each request httpx takes about five times the CPU, and it copies a body several times on its way.
"""

import http.client
import selectors
import ssl
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx

_READ_BYTES = 2**18


class Body(httpx.SyncByteStream):
    def __init__(self, reply: http.client.HTTPResponse) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            yield from iter(lambda: self._reply.read1(_READ_BYTES), b"")
        if self._reply.length:
            raise httpx.RemoteProtocolError("The reply was cut short.")

    def readinto(self, buffer: memoryview) -> int:
        with _as_httpx_errors():
            return self._reply.readinto(buffer)


class Connections:
    """A thread-safe pool of keep-alive connections to one server."""

    def __init__(self, url: httpx.URL, headers: Mapping[str, str], timeout: float | None, tls: ssl.SSLContext) -> None:
        self._url, self._headers, self._timeout, self._tls = url, dict(headers), timeout, tls
        self._prefix = url.raw_path.decode().rstrip("/")
        self._idle: list[http.client.HTTPConnection] = []

    @staticmethod
    def can_reach(url: httpx.URL) -> bool:
        """Whether the URL can be reached directly. Others, such as those that need a proxy, are left to httpx."""
        has_proxy = {url.scheme, "all"} & urllib.request.getproxies().keys()
        is_plain = url.scheme in ("http", "https") and not url.userinfo and not url.query
        return is_plain and (not has_proxy or bool(urllib.request.proxy_bypass(url.netloc.decode())))

    @contextmanager
    def stream(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> Iterator[httpx.Response]:
        link, is_reusable = self._take(), False
        try:
            with _as_httpx_errors():
                link.request(method, self._prefix + target, body, self._headers | dict(headers))
                reply = link.getresponse()
            with reply:
                response = httpx.Response(reply.status, headers=reply.getheaders(), stream=Body(reply))
                if reply.status >= 300:  # error messages need the request's URL
                    response.request = httpx.Request(
                        method, self._url.copy_with(raw_path=(self._prefix + target).encode())
                    )
                yield response
                is_reusable = not reply.will_close and (reply.length == 0 or (bool(reply.chunked) and reply.isclosed()))
        finally:
            if is_reusable:
                self._idle.append(link)
            else:
                link.close()

    def _take(self) -> http.client.HTTPConnection:
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                break
            with getattr(selectors, "PollSelector", selectors.SelectSelector)() as waiting:
                waiting.register(link.sock, selectors.EVENT_READ)
                if not waiting.select(0):  # a readable idle socket means that the server has closed it
                    return link
            link.close()
        host, port = self._url.raw_host.decode(), self._url.port
        if self._url.scheme == "https":
            return http.client.HTTPSConnection(host, port or 443, timeout=self._timeout, context=self._tls)
        return http.client.HTTPConnection(host, port or 80, timeout=self._timeout)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for link in idle:
            link.close()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise httpx.NetworkError(str(error) or type(error).__name__) from error
