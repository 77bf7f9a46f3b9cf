"""A small HTTP server with a thread for each connection, which its few callers keep open."""

import hmac
import json
import logging
import re
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import UUID

import pyarrow as pa
from django.db import connection

from lancegate.core.errors import InvalidInput, LancegateError, Unauthenticated, Unavailable
from lancegate.door import writer_address, writer_link
from lancegate.jobs import presence

logger = logging.getLogger(__name__)

IDLE_SECONDS = 60
_ROUTE = re.compile(r"/tables/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/(put|seal)")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = IDLE_SECONDS
    wbufsize = -1  # the head and the body of a reply leave together

    def do_POST(self) -> None:
        try:
            self._reply(200, self._answer())
        except LancegateError as error:
            self._reply(error.status, error.body())
        except Exception:
            logger.exception("The writer failed on %s", self.path)
            connection.close()
            self._reply(503, Unavailable("The writer failed. The server's log has the details.").body())

    do_GET = do_POST

    def _answer(self) -> dict[str, int]:
        if not hmac.compare_digest(
            self.headers.get("authorization", "").encode(), writer_link.authorization().encode()
        ):
            raise Unauthenticated("Only this server's own processes can call its writer.")
        route, length = _ROUTE.fullmatch(self.path), self.headers.get("content-length", "")
        if self.command != "POST" or route is None or not length.isdecimal():
            raise InvalidInput("The writer has no such request.")
        table_id, body = UUID(route[1]), self.rfile.read(int(length))
        if len(body) != int(length):
            raise InvalidInput("The request was cut short.")

        from lancegate.door import shard_writers  # and Lance with it, which a writer that nobody calls does not need

        if route[2] == "seal":
            shard_writers.seal(table_id)
            return {}
        return {"fresh_bytes": shard_writers.put(table_id, pa.ipc.open_stream(body).read_all(), self._is_awaited)}

    def _is_awaited(self) -> bool:
        """A caller sends nothing while it waits, so anything to read is the end of its connection."""
        self.connection.setblocking(False)
        try:
            self.connection.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            self.connection.settimeout(IDLE_SECONDS)
        return False

    def _reply(self, status: int, answer: object) -> None:
        body = json.dumps(answer).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        if status != 200:  # the request's body may be unread
            self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def finish(self) -> None:
        connection.close()
        super().finish()

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, address: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("A caller of the writer went away", exc_info=True)


def run(address: str, port: int) -> None:
    """It needs no orderly stop: what it has acknowledged is in the log, which the next writer replays."""
    with Server(address, port) as server:
        writer_address.publish(address, port)
        presence.keep_announcing(writer_address.ROLE)
        server.serve_forever(poll_interval=60)
