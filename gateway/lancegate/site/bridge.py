"""Runs Django's WSGI handler in a thread pool behind the ASGI front.

A body is spooled whole before Django sees any of it, and a reply is fetched from Django a piece at a time, so a
thread is never kept waiting by a slow client.
"""

import asyncio
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler

from lancegate.blobs.asgi import Header, Receive, Scope, Send, send_error, send_whole, wait_for_disconnect
from lancegate.blobs.route import credentials_in
from lancegate.core.errors import LancegateError, TooLarge, Unavailable
from lancegate.services import sign_in

SPOOL_IN_MEMORY = 2**20


class ClientLeft(Exception):
    pass


class Bridge:
    def __init__(self) -> None:
        self._django = WSGIHandler()
        self._threads = ThreadPoolExecutor(settings.WEB_THREADS, "django")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with tempfile.SpooledTemporaryFile(SPOOL_IN_MEMORY, dir=str(settings.SPOOL)) as body:
            try:
                size = await self._spool(scope, receive, body)
            except ClientLeft:
                return None
            except LancegateError as error:
                return await send_error(send, error, [(b"connection", b"close")])
            status, headers, reply = await self._in_thread(self._start, _environ(scope, body, size))
            if isinstance(reply, bytes):
                return await send_whole(send, status, headers, reply)
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await self._stream(receive, send, reply)

    def _in_thread(self, work: Callable[..., Any], *arguments: object) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def _spool(self, scope: Scope, receive: Receive, body: IO[bytes]) -> int:
        headers = dict(scope["headers"])
        is_json = headers.get(b"content-type", b"").startswith(b"application/json")
        setting = "MAX_JSON_BYTES" if is_json else "MAX_UPLOAD_BYTES"
        limit, declared = getattr(settings, setting), int(headers.get(b"content-length", 0))
        size, trusted, more = 0, False, True
        while True:
            if max(size, declared) > limit:
                raise TooLarge(f"The body is over {limit} bytes (LANCEGATE_{setting}).")
            if max(size, declared) > settings.MAX_JSON_BYTES and not trusted:  # no stranger may fill the disk
                await self._in_thread(sign_in.authenticate, credentials_in(headers), "upload", scope["client"][0])
                trusted = True
            if not more:
                break
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            chunk, more = message.get("body", b""), message.get("more_body", False)
            size += len(chunk)
            try:
                body.write(chunk) if size <= SPOOL_IN_MEMORY else await self._in_thread(body.write, chunk)
            except OSError as error:
                raise Unavailable(f"The server cannot store the upload: {error.strerror}.") from error
        if size < declared:
            raise ClientLeft
        body.seek(0)
        return size

    def _start(self, environ: dict[str, Any]) -> tuple[int, list[Header], Any]:
        """The reply's status, its headers, and either its whole body or the response to stream."""
        headers: list[Header] = []

        def start_response(status: str, items: Iterable[tuple[str, str]], exc_info: object = None) -> None:
            headers.extend((name.lower().encode(), value.strip().encode("latin-1")) for name, value in items)

        response: Any = self._django(environ, start_response)  # type: ignore[arg-type]
        if response.streaming:
            return response.status_code, headers, response
        response.close()
        return response.status_code, headers, response.content

    async def _stream(self, receive: Receive, send: Send, response: Any) -> None:
        hung_up = asyncio.create_task(wait_for_disconnect(receive))
        pieces: Iterator[bytes] = iter(response)
        try:
            while not hung_up.done() and (piece := await self._in_thread(next, pieces, None)) is not None:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            if not hung_up.done():
                await send({"type": "http.response.body", "body": b""})
        finally:
            hung_up.cancel()
            await self._in_thread(response.close)


def _environ(scope: Scope, body: IO[bytes], size: int) -> dict[str, Any]:
    environ: dict[str, Any] = {}
    for name, value in scope["headers"]:
        if b"_" in name:  # it would pass for the header with a dash
            continue
        key, text = "HTTP_" + name.decode("latin-1").upper().replace("-", "_"), value.decode("latin-1")
        separator = "; " if name == b"cookie" else ","
        environ[key] = environ[key] + separator + text if key in environ else text
    environ.pop("HTTP_CONTENT_LENGTH", None)
    environ.pop("HTTP_TRANSFER_ENCODING", None)
    return environ | {
        "CONTENT_LENGTH": str(size),
        "CONTENT_TYPE": environ.pop("HTTP_CONTENT_TYPE", ""),
        "PATH_INFO": scope["path"].encode().decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "RAW_URI": scope["raw_path"].decode("latin-1"),
        "REMOTE_ADDR": scope["client"][0],
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": "",
        "SERVER_NAME": scope["server"][0],
        "SERVER_PORT": str(scope["server"][1]),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "wsgi.errors": sys.stderr,
        "wsgi.input": body,
        "wsgi.url_scheme": scope["scheme"],
    }
