"""Downloads one blob, and resumes after a dropped connection."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import httpx

from lancegate.client.errors import BlobChanged, ServerError, check
from lancegate.client.retries import READ_FAILURES, RetryingClient, pause_or_raise

PATH = "/admin/lance/blob"
_WHOLE_CHUNK = 2**20


class Download:
    """``retries`` is how many attempts in a row may fail without bringing a byte. ``etag`` names the blob."""

    def __init__(
        self,
        http: RetryingClient,
        query: Mapping[str, Any],
        offset: int,
        length: int | None,
        retries: int,
        etag: str | None = None,
    ):
        if offset < 0 or (length is not None and length < 0):
            raise ValueError("offset and length cannot be negative.")
        self._http, self._target, self._retries = http, f"{PATH}?{urlencode(query)}", retries
        self._position, self._end = offset, None if length is None else offset + length
        self.etag, self.size, self.is_null = etag, 0, False

    def whole(self) -> bytes:
        return b"".join(self.chunks(_WHOLE_CHUNK))

    def chunks(self, size: int) -> Iterator[bytes]:
        failures = 0
        while True:
            before = self._position
            try:
                yield from self._attempt(size)
                return
            except READ_FAILURES as error:
                failures = 1 if self._position > before else failures + 1
                pause_or_raise(error, failures, self._retries, f"The download stopped at byte {self._position}")

    def _attempt(self, size: int) -> Iterator[bytes]:
        headers = {}
        if self._position or self._end is not None:
            last = "" if self._end is None else max(self._end - 1, self._position)
            headers["range"] = f"bytes={self._position}-{last}"
        if self.etag is not None:
            headers["if-match"] = self.etag
        with self._http.read("GET", self._target, headers) as reply:
            if self.etag is not None and reply.status_code in (204, 404, 412):
                raise BlobChanged(f"The blob changed during its download, at byte {self._position}.")
            if reply.status_code == 416:  # as with a file, there is nothing past the end
                return
            check(reply)
            self.is_null = reply.status_code == 204
            if self.is_null or self._position == self._end:
                return
            if self.etag not in (None, reply.headers["etag"]):
                raise BlobChanged(f"The blob changed during its download, at byte {self._position}.")
            if "range" in headers and reply.status_code != 206 and reply.headers["x-blob-size"] != "0":
                raise ServerError("Something between here and the server ignores the Range header.", reply.status_code)
            self.etag, self.size = reply.headers["etag"], int(reply.headers["x-blob-size"])
            yield from self._pieces(reply, size)

    def _pieces(self, reply: httpx.Response, size: int) -> Iterator[bytes]:
        """Yield the body in chunks. Buffered bytes come before an error, so a poor connection still progresses."""
        held = bytearray()
        try:
            for data in reply.iter_raw():
                held += data
                self._position += len(data)
                while len(held) >= size:
                    yield bytes(held[:size])
                    del held[:size]
        except httpx.TransportError:
            if held:
                yield bytes(held)
            raise
        if held:
            yield bytes(held)
