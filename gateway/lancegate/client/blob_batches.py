"""Reads many blobs in each request, and asks again for those that a dropped connection left out."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote

from lancegate.client import streams
from lancegate.client.blobs import Download
from lancegate.client.errors import ServerError, check
from lancegate.client.retries import READ_FAILURES, RetryingClient, pause_or_raise


class Batches:
    """``retries`` is how many attempts in a row may fail without bringing a blob."""

    def __init__(self, http: RetryingClient, table: str, cell: Mapping[str, Any], retries: int, *, missing_ok: bool):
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
                except READ_FAILURES as error:
                    if done < len(some):  # otherwise every blob arrived, and only the end of the reply was lost
                        failures += 1
                        pause_or_raise(error, failures, self._retries, f"The batch stopped at the key {some[done]!r}")

    def _attempt(self, keys: Sequence[str | None]) -> Iterator[bytes | None]:
        route, left = f"/api/v1/tables/{quote(self._table, safe='')}/blobs", len(keys)
        with self._http.stream("POST", route, json={**self._cell, "keys": keys}) as reply:
            check(reply)
            for batch in streams.batches_of(reply)[1]:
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
        data = download.whole()
        return None if download.is_null else data
