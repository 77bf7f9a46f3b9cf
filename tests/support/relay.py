"""A loopback web server for a test, and one that stands in front of a store to watch it or to make it misbehave."""

import http.client
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))


class Loopback:
    """A subclass has ``answer(request)``, which gives the status, the headers and the body."""

    def __init__(self):
        owner, self.requests = self, []

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                owner.requests.append(request := Request(self.command, self.path, self.headers, body))
                status, headers, content = owner.answer(request)
                with suppress(ConnectionError):
                    self.send_response_only(status)
                    for name, value in ({"content-length": str(len(content))} | headers).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.request_queue_size = 128
        self._server.server_bind()
        self._server.server_activate()
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def s3_error(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()


class Relay(Loopback):
    """Passes requests on as they are, so their signatures hold. ``instead(request)`` may answer one itself."""

    def __init__(self, endpoint, instead=lambda request: None):
        super().__init__()
        self._address, self.instead = urlsplit(endpoint).netloc, instead

    def answer(self, request):
        return self.instead(request) or self.pass_on(request)

    def pass_on(self, request):
        link = http.client.HTTPConnection(self._address, timeout=60)
        try:
            link.request(request.method, request.target, request.body, dict(request.headers))
            reply = link.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            return reply.status, {k: v for k, v in headers.items() if k not in _HOP_BY_HOP}, reply.read()
        finally:
            link.close()


_HOP_BY_HOP = ("transfer-encoding", "connection")
