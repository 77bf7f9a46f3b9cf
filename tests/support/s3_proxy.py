"""A loopback proxy in front of the test's store, which records requests and can misbehave."""

import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    range: str | None


class Proxy(ThreadingHTTPServer):
    """``store`` leads through it. ``answer`` may give a status and a body in place of the store's."""

    request_queue_size = 256

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = store.endpoint.removeprefix("http://")
        self.store = replace(store, endpoint=f"http://127.0.0.1:{self.server_port}")
        self.requests, self.answer, self.flowing = [], lambda request: None, threading.Event()
        self.flowing.set()
        self.loses_replies = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextmanager
    def silent(self):
        """Requests are taken, and answered only after the block."""
        self.flowing.clear()
        try:
            yield
        finally:
            self.flowing.set()

    @contextmanager
    def answering(self, answer):
        usual, self.answer = self.answer, answer
        try:
            yield
        finally:
            self.answer = usual

    @contextmanager
    def losing_replies(self):
        """The store takes each conditional write, and its sender hears that it failed."""
        self.loses_replies = True
        try:
            yield
        finally:
            self.loses_replies = False

    @contextmanager
    def recording(self, part=""):
        """Gives a list, which afterwards holds the block's requests whose path has this part."""
        first, seen = len(self.requests), []
        yield seen
        seen += [request for request in self.requests[first:] if part in request.path]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # the client gave up
            super().handle()

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        proxy.requests.append(request := Request(self.command, self.path, self.headers.get("range")))
        proxy.flowing.wait()
        if answer := proxy.answer(request):
            (status, content), headers = answer, {}
        else:
            with closing(HTTPConnection(proxy.upstream)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))  # the signature covers Host
                reply = upstream.getresponse()
                status, content = reply.status, reply.read()
                headers = {name.lower(): value for name, value in reply.getheaders()}
            if proxy.loses_replies and (self.command, status) == ("PUT", 200) and "if-none-match" in self.headers:
                status, content, headers = 500, b"", {}
        self.send_response_only(status)
        for name, value in ({"content-length": len(content)} | headers).items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
