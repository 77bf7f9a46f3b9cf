"""Runs Django's WSGI handler in a thread pool behind the ASGI front.

A body is spooled whole before Django sees any of it, and a reply is fetched from Django a piece at a time, so a
thread is never kept waiting by a slow client.
"""

import asyncio
import io
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import IO, Any

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler

from lancegate.core.errors import LancegateError, TooLarge, Unavailable
from lancegate.entrances.blobs.asgi import Header, Receive, Scope, Send, send_error, send_whole, wait_for_disconnect
from lancegate.entrances.blobs.route import PATH, credentials_in
from lancegate.services import spool
from lancegate.services.people import sign_in

SPOOL_IN_MEMORY = 2**20
UNWATCHED_SECONDS = 0.05


class ClientLeft(Exception):
    pass


class Bridge:
    def __init__(self) -> None:
        self._django = WSGIHandler()
        self._threads = ThreadPoolExecutor(settings.WEB_THREADS, "django")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as cleanup:
            try:
                body, size = await self._spool(scope, receive, cleanup)
            except ClientLeft:
                return None
            except LancegateError as error:
                return await send_error(send, error, [(b"connection", b"close")])
            client_left = threading.Event()
            _watch_later(receive, client_left, cleanup)
            environ = _environ(scope, body, size) | {"lancegate.client_left": client_left}
            status, headers, reply = await self._in_thread(self._start, environ)
            if isinstance(reply, bytes):
                return await send_whole(send, status, headers, reply)
            await self._stream(send, status, headers, reply, client_left)

    def _in_thread(self, work: Callable[..., Any], *arguments: object) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def _spool(self, scope: Scope, receive: Receive, cleanup: ExitStack) -> tuple[IO[bytes], int]:
        """A large body goes to a file with a name, so that an upload can be handed on without a copy."""
        headers = dict(scope["headers"])
        held = bytearray()
        file: IO[bytes] | None = None
        is_json = headers.get(b"content-type", b"").startswith(b"application/json") and scope["path"] != PATH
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
            held += chunk
            # Chunks are small, and handing each to a thread would cost more than writing it.
            if len(held) > SPOOL_IN_MEMORY or (file is not None and not more):
                try:
                    file = file or cleanup.enter_context(spool.new_file())
                    await self._in_thread(_write, file, held)
                except OSError as error:
                    raise Unavailable(f"The server cannot store the upload: {error.strerror}.") from error
                held.clear()
        if size < declared:
            raise ClientLeft
        body = file or io.BytesIO(held)
        body.seek(0)
        return body, size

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

    async def _stream(
        self, send: Send, status: int, headers: list[Header], response: Any, client_left: threading.Event
    ) -> None:
        pieces: Iterator[bytes] = iter(response)
        try:
            await send({"type": "http.response.start", "status": status, "headers": headers})
            while not client_left.is_set() and (piece := await self._in_thread(next, pieces, None)) is not None:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            if not client_left.is_set():
                await send({"type": "http.response.body", "body": b""})
        finally:
            await self._in_thread(response.close)


def _watch_later(receive: Receive, client_left: threading.Event, cleanup: ExitStack) -> None:
    """Most requests are answered before the watch begins, and are spared its task."""

    async def watch() -> None:
        await wait_for_disconnect(receive)
        client_left.set()

    def begin() -> None:
        cleanup.callback(asyncio.create_task(watch()).cancel)

    cleanup.callback(asyncio.get_running_loop().call_later(UNWATCHED_SECONDS, begin).cancel)


def _write(file: IO[bytes], data: bytearray) -> None:
    file.write(data)
    file.flush()  # so that a full disk is found here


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
