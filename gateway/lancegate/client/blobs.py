"""Downloads one blob, and takes it up again where a dropped connection left it."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import httpx

from lancegate.client.errors import BlobChanged, ServerError, Unreachable, check

PATH = "/admin/lance/blob"
MAX_PAUSE_SECONDS = 5
TRY_AGAIN = (429, 502, 503, 504)


def pause(failures: int) -> None:
    time.sleep(min(0.1 * 2 ** (failures - 1), MAX_PAUSE_SECONDS))


class Download:
    """``retries`` is how many attempts in a row may fail without bringing a byte."""

    def __init__(self, http: httpx.Client, query: Mapping[str, Any], offset: int, length: int | None, retries: int):
        if offset < 0 or (length is not None and length < 0):
            raise ValueError("offset and length cannot be negative.")
        self._http, self._query, self._retries = http, query, retries
        self._position, self._end = offset, None if length is None else offset + length
        self._etag: str | None = None
        self.is_null = False

    def chunks(self, size: int) -> Iterator[bytes]:
        failures = 0
        while True:
            before = self._position
            try:
                yield from self._attempt(size)
                return
            except (httpx.TransportError, ServerError) as error:
                if isinstance(error, ServerError) and error.status not in TRY_AGAIN:
                    raise
                failures = 1 if self._position > before else failures + 1
                if failures > self._retries:
                    if isinstance(error, ServerError):
                        raise
                    raise Unreachable(f"The download stopped at byte {self._position}: {error}") from error
                pause(failures)

    def _attempt(self, size: int) -> Iterator[bytes]:
        headers = {"accept-encoding": "identity"}
        if self._position or self._end is not None:
            last = "" if self._end is None else max(self._end - 1, self._position)
            headers["range"] = f"bytes={self._position}-{last}"
        if self._etag is not None:
            headers["if-match"] = self._etag
        with self._http.stream("GET", PATH, params=self._query, headers=headers) as reply:
            if self._etag is not None and reply.status_code in (204, 404, 412):
                raise BlobChanged(f"The blob changed during its download, at byte {self._position}.")
            if reply.status_code == 416:  # as with a file, there is nothing past the end
                return
            check(reply)
            self.is_null = reply.status_code == 204
            if self.is_null or self._position == self._end:
                return
            if self._etag not in (None, reply.headers["etag"]):
                raise BlobChanged(f"The blob changed during its download, at byte {self._position}.")
            if "range" in headers and reply.status_code != 206 and reply.headers["x-blob-size"] != "0":
                raise ServerError("Something between here and the server ignores the Range header.", reply.status_code)
            self._etag = reply.headers["etag"]
            yield from self._pieces(reply, size)

    def _pieces(self, reply: httpx.Response, size: int) -> Iterator[bytes]:
        """What has arrived is given out before an error, so that a poor connection still makes headway."""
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
