"""Runs the WSGI ``handlers`` in a thread pool behind the ASGI front.

A body is spooled whole before Django sees any of it, and a reply is fetched from Django a piece at a time, so a
thread is never kept waiting by a slow client. ``admission`` shares the threads among users.
"""

import asyncio
import io
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from cachetools import LRUCache
from django.conf import settings
from django.db import DatabaseError, InterfaceError, close_old_connections

from lancegate.core.errors import LancegateError, Throttled, TooLarge, Unavailable
from lancegate.core.processes import changes, visits
from lancegate.core.processes.visits import ClientLeft, Visit
from lancegate.entrances.blobs.asgi import (
    Header,
    Receive,
    Scope,
    Send,
    send_error,
    send_whole,
    wait_for_disconnect,
)
from lancegate.entrances.blobs.route import PATH, credentials_in
from lancegate.records.audit import usage
from lancegate.records.iam import limits
from lancegate.records.iam.credentials import Credentials
from lancegate.records.iam.limits import Limits
from lancegate.services import spool
from lancegate.services.people import sign_in
from lancegate.services.sql import pool
from lancegate.site import handlers
from lancegate.site.admission import Account, Admission

SPOOL_IN_MEMORY = 2**20
UNWATCHED_SECONDS = 0.05


@dataclass
class _Sender:
    user: str  # empty if the credentials are absent or bad
    limits: Limits
    stamp: changes.Stamp


@dataclass
class _Exchange:
    """One request, and what has come of it so far."""

    account: Account
    visit: Visit
    status: int = ClientLeft.status
    size: int = 0


class Bridge:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(settings.WEB_THREADS, "django")
        self._own_threads = ThreadPoolExecutor(8, "front")  # for short steps, which wait in no user's queue
        self._admission = Admission()
        self._senders: LRUCache[tuple[bytes | None, ...], _Sender] = LRUCache(4096)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers = time.perf_counter(), dict(scope["headers"])
        sender = await self._sender(headers, scope["client"][0])
        account = self._admission.account(_account_name(scope, sender.user))
        account.limits = sender.limits
        exchange = _Exchange(account, Visit(partial(self._admission.rest, account)))
        try:
            await self._serve(exchange, scope, receive, send)
        except ClientLeft:
            exchange.status = ClientLeft.status
        finally:
            exchange.visit.left.set()
            usage.note(exchange.visit.route, sender.user, exchange.status, time.perf_counter() - started, exchange.size)

    async def _sender(self, headers: dict[bytes, bytes], address: str) -> _Sender:
        """Identify the user whose share the request uses. This grants nothing: Django checks the credentials itself."""
        key = tuple(map(headers.get, (b"x-api-key", b"authorization", b"cookie")))
        if (known := self._senders.get(key)) is None or not known.stamp.holds():
            known = self._senders[key] = await self._in_own_thread(_identify, credentials_in(headers), address)
        return known

    async def _serve(self, exchange: _Exchange, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as cleanup:
            try:
                body, size = await self._spool(scope, receive, cleanup)
                _watch_later(receive, exchange.visit.left, cleanup)
                environ = _environ(scope, body, size) | {"lancegate.client_left": exchange.visit.left}
                status, headers, reply = await self._in_thread(exchange, handlers.respond, environ, is_new=True)
                if not isinstance(reply, bytes):
                    cleanup.callback(self._own_threads.submit, reply.close)
                    cleanup.enter_context(_counted_if_scan(exchange))
            except ClientLeft:
                raise
            except LancegateError as error:
                exchange.status = error.status
                return await send_error(send, error, [(b"connection", b"close")])
            exchange.status = status
            if isinstance(reply, bytes):
                exchange.size = len(reply)
                return await send_whole(send, status, headers, reply)
            await self._stream(exchange, send, headers, iter(reply))

    async def _in_thread(self, exchange: _Exchange, work: Callable[..., Any], *arguments: object, is_new: bool) -> Any:
        async with self._admission.thread(exchange.account, exchange.visit, is_new=is_new):
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, _as_visit, exchange.visit, work, *arguments)

    def _in_own_thread(self, work: Callable[..., Any], *arguments: object) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._own_threads, work, *arguments)

    async def _spool(self, scope: Scope, receive: Receive, cleanup: ExitStack) -> tuple[IO[bytes], int]:
        """Receive the whole body. A large one goes to a named file, so an upload can be handed on without a copy."""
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
                await self._in_own_thread(sign_in.authenticate, credentials_in(headers), "upload", scope["client"][0])
                trusted = True
            if not more:
                break
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            chunk, more = message.get("body", b""), message.get("more_body", False)
            size += len(chunk)
            # Stop at the declared length, as waiting for the final empty message would cost a round trip.
            more = more and not 0 < declared <= size
            held += chunk
            # Chunks are small, and handing each to a thread would cost more than writing it.
            if len(held) > SPOOL_IN_MEMORY or (file is not None and not more):
                try:
                    file = file or cleanup.enter_context(spool.new_file())
                    await self._in_own_thread(_write, file, held)
                except OSError as error:
                    raise Unavailable(f"The server cannot store the upload: {error.strerror}.") from error
                held.clear()
        if size < declared:
            raise ClientLeft
        body = file or io.BytesIO(held)
        body.seek(0)
        return body, size

    async def _stream(self, exchange: _Exchange, send: Send, headers: list[Header], pieces: Iterator[bytes]) -> None:
        await send({"type": "http.response.start", "status": exchange.status, "headers": headers})
        try:
            while (piece := await self._in_thread(exchange, next, pieces, None, is_new=False)) is not None:
                if exchange.visit.left.is_set():
                    raise ClientLeft
                exchange.size += len(piece)
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        except Exception:
            exchange.status = LancegateError.status
            if exchange.visit.left.is_set():
                raise ClientLeft from None
            raise
        await send({"type": "http.response.body", "body": b""})


def _identify(credentials: Credentials, address: str) -> _Sender:
    stamp = changes.stamp()
    close_old_connections()
    try:
        caller = sign_in.identify(credentials, "front", address)
        user = caller.viewed_by or caller.user
        pool.shared().expect_use()
        return _Sender(user, limits.of_user(user), stamp)
    except (LancegateError, DatabaseError, InterfaceError):
        return _Sender("", limits.of_server(), stamp)


def _account_name(scope: Scope, user: str) -> str:
    """The account to charge. No user name is empty or has a slash, so the special names cannot collide with one."""
    if scope["path"] == "/readyz":
        return "/readyz"
    name = user or f"/address/{scope['client'][0]}"
    # A user whose statements hold all their threads must still be able to cancel them.
    return f"{name}/cancel" if scope["path"].endswith("/cancel") else name


def _as_visit(visit: Visit, work: Callable[..., Any], *arguments: object) -> Any:
    visits.current.set(visit)
    return work(*arguments)


@contextmanager
def _counted_if_scan(exchange: _Exchange) -> Iterator[None]:
    account, scans = exchange.account, int(exchange.visit.has_scan)
    if account.scans + scans > account.limits.scans and scans:
        source = limits.source(account.limits, "scans", "LANCEGATE_MAX_SCANS_PER_USER")
        raise Throttled(f"You are already reading {account.scans} large results ({source}).")
    account.scans += scans
    try:
        yield
    finally:
        account.scans -= scans


def _watch_later(receive: Receive, client_left: threading.Event, cleanup: ExitStack) -> None:
    """Watch for a disconnect after a short delay. Most requests finish sooner, and so never need the watching task."""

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
        if b"_" in name:  # in WSGI it could be mistaken for the same header spelled with a dash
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
