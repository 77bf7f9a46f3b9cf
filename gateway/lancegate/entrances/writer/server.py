"""The far end of ``door.lsm.writer_link``, with a thread for each connection, which its few callers keep open."""

import hmac
import json
import logging
import select
import socket
import ssl
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from django.db import connection

from lancegate.core.errors import LancegateError
from lancegate.door.lsm import writer_address, writer_link
from lancegate.records.erasure import noticing
from lancegate.records.jobs import presence

logger = logging.getLogger(__name__)

IDLE_SECONDS = 60


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = IDLE_SECONDS

    def do_GET(self) -> None:
        given = self.headers.get("authorization", "")
        if hmac.compare_digest(given.encode(), writer_link.authorization().encode()):
            self.send_response_only(HTTPStatus.SWITCHING_PROTOCOLS)
            for name, value in writer_link.UPGRADE.items():
                self.send_header(name, value)
            self.end_headers()
            self._take_calls()
        else:
            self.send_error(HTTPStatus.UNAUTHORIZED, explain="Only this server's own processes can call its writer")
        self.close_connection = True

    do_POST = do_GET

    def _take_calls(self) -> None:
        for line in self.rfile:
            action, table_id, size = json.loads(line)
            if len(body := self.rfile.read(size)) < size:
                return
            self.wfile.write(writer_link.as_line(*self._answer(action, UUID(table_id), body)))

    def _answer(self, action: str, table_id: UUID, body: bytes) -> tuple[int, object]:
        from lancegate.door.lsm import (
            shard_writers,  # imported late: it loads Lance, which an idle writer does not need
        )

        try:
            if action == "seal":
                shard_writers.seal(table_id)
                return 200, None
            return 200, shard_writers.put(table_id, pa.ipc.open_stream(body).read_all(), self._is_awaited)
        except LancegateError as error:
            return error.status, error.message
        except Exception:
            logger.exception("The writer failed to %s for the table %s", action, table_id)
            connection.close()
            return 503, "The writer failed. The server's log has the details."

    def _is_awaited(self) -> bool:
        """Whether the caller is still connected.

        It sends nothing while it waits, so anything to read means it has left.
        """
        waiting = select.poll()
        waiting.register(self.connection, select.POLLIN)
        return not waiting.poll(0)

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

    def use_tls(self, certificate: Path, key: Path) -> bytes:
        """Turn on TLS, and return the certificate that callers will see.

        Each handshake runs in its connection's own thread, at the first read.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        return x509.load_pem_x509_certificates(certificate.read_bytes())[0].public_bytes(Encoding.DER)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("A caller of the writer went away", exc_info=True)


def run(address: str, port: int, certificate: Path | None, key: Path | None) -> None:
    """Serve forever. No orderly stop is needed: acknowledged writes are in the log, which the next writer replays."""
    with Server(address, port) as server:
        writer_address.publish(address, port, server.use_tls(certificate, key) if certificate and key else None)
        presence.keep_announcing(writer_address.ROLE)
        noticing.keep_watching()
        server.serve_forever(poll_interval=60)
