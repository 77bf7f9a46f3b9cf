"""Reads many blobs in each request, and asks again for those that a dropped connection left out."""

import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote

import httpx
import pyarrow as pa

from lancegate.client.blobs import TRY_AGAIN, Download, pause
from lancegate.client.errors import ServerError, Unreachable, check

_CHUNK_SIZE = 2**20


class Batches:
    """``retries`` is how many attempts in a row may fail without bringing a blob."""

    def __init__(self, http: httpx.Client, table: str, cell: Mapping[str, Any], retries: int, *, missing_ok: bool):
        self._http, self._table, self._cell = http, table, cell
        self._retries, self._missing_ok = retries, missing_ok

    def blobs(self, keys: Iterator[str | None], keys_a_request: int) -> Iterator[bytes | None]:
        while some := list(islice(keys, keys_a_request)):
            done = failures = 0
            while done < len(some):
                try:
                    for blob in self._attempt(some[done:]):
                        done, failures = done + 1, 0
                        yield blob
                except (httpx.TransportError, EOFError, ServerError) as error:
                    failures += 1
                    if isinstance(error, ServerError) and (error.status not in TRY_AGAIN or failures > self._retries):
                        raise
                    if failures > self._retries:
                        raise Unreachable(f"The batch stopped at the key {some[done]!r}: {error}") from error
                    pause(failures)

    def _attempt(self, keys: Sequence[str | None]) -> Iterator[bytes | None]:
        route, left = f"/api/v1/tables/{quote(self._table, safe='')}/blobs", len(keys)
        with self._http.stream("POST", route, json={**self._cell, "keys": keys}) as reply:
            check(reply)
            for batch in _batches(reply):
                columns = (batch[name].to_pylist() for name in ("key", "status", "data", "error"))
                for key, status, data, error in zip(*columns, strict=True):
                    if status == 413:
                        yield self._alone(key)
                    elif error is None or (status == 404 and self._missing_ok):
                        yield data
                    else:
                        raise ServerError(error, status)
                left -= len(batch)
        if left:
            raise EOFError("the reply was cut short")

    def _alone(self, key: str) -> bytes | None:
        download = Download(self._http, {"table": self._table, "key_value": key, **self._cell}, 0, None, self._retries)
        data = b"".join(download.chunks(_CHUNK_SIZE))
        return None if download.is_null else data


def _batches(reply: httpx.Response) -> Iterator[pa.RecordBatch]:
    try:
        yield from pa.ipc.open_stream(io.BufferedReader(_Body(reply.iter_bytes())))
    except (pa.ArrowInvalid, OSError) as error:
        raise EOFError(f"the reply is not a whole Arrow stream ({error})") from error


class _Body(io.RawIOBase):
    """A reply's body as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._held = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        held = self._held or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(held))
        buffer[:count], self._held = held[:count], held[count:]
        return count
