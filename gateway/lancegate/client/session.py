"""A connection to one server as one user."""

import base64
import json
import math
import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from datetime import time as time_of_day
from decimal import Decimal
from typing import IO, Any, Self, overload
from urllib.parse import quote

import click
import httpx
import pyarrow as pa

from lancegate.client import blob_batches, blobs
from lancegate.client.errors import ClientError, JobFailed, ServerError, Unreachable, check, json_of
from lancegate.client.retries import RETRIES, Body, RetryingClient

ARROW_STREAM = "application/vnd.apache.arrow.stream"
CHUNK_SIZE = 2**20
POLL_SECONDS = 0.25

Parameters = Sequence[Any] | Mapping[str, Any] | None


class Session:
    """``SET`` lasts as long as this object. Give two objects one ``name`` to share it. Threads may share a session.

    ``timeout`` bounds connecting and each wait for a blob's bytes. The server bounds how long a statement runs.
    A call whose reply is lost, or that meets a busy server, is sent again up to ``retries`` times. It writes once.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        catalog: str = "lance",
        name: str | None = None,
        timeout: float = 60,
        retries: int = RETRIES,
    ) -> None:
        self.name, self.catalog = name or uuid.uuid4().hex, catalog
        self._http = RetryingClient(
            retries, base_url=url, headers={"authorization": f"Bearer {token.strip()}"}, timeout=timeout
        )
        self._is_named, self._has_settings = name is not None, False
        self._patient = httpx.Timeout(None, connect=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The server keeps a setting until it is reset, and nobody could use this session's again."""
        if self._has_settings and not self._is_named:
            with suppress(ClientError):
                self.sql("RESET lance.wap.branch")
            self._has_settings = False
        self._http.close()

    def sql(self, statement: str, parameters: Parameters = None) -> pa.Table:
        """The statement's rows. ``parameters`` is a list for ``?`` and ``$1``, or a mapping for ``$name``."""
        return self._table("/api/v1/sql", self._statement(statement, parameters))[0]

    def execute(self, statement: str, parameters: Parameters = None, *, progress: bool = False) -> dict[str, Any]:
        """The status of a write, or the report of upkeep, for which ``progress`` draws a bar."""
        table, job_id = self._table("/api/v1/sql", self._statement(statement, parameters) | {"wait": False})
        if job_id is not None:
            job = self.wait(job_id, progress=progress)
            return {"status": "ok", "job_id": job_id, "state": job["state"], **(job["result"] or {})}
        is_status = table.column_names[:2] == ["status", "operation"] and len(table) == 1
        return dict(table.to_pylist()[0]) if is_status else {"status": "ok", "rows": len(table)}

    def export(self, statement: str, sink: IO[bytes], format: str, parameters: Parameters = None) -> None:
        """Stream the statement's rows to a file as ``csv``, ``jsonl`` or ``parquet``."""
        body = self._statement(statement, parameters) | {"format": format}
        with self._reaching(), self._http.stream("POST", "/api/v1/sql", json=body, timeout=self._patient) as reply:
            check(reply)
            for chunk in reply.iter_bytes():
                sink.write(chunk)

    def retrieve(self, name: str, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> pa.Table:
        """Run a saved retriever."""
        values = {key: _plain(value) for key, value in {**(parameters or {}), **more}.items()}
        return self._table(f"/api/v1/retrievers/{quote(name, safe='')}/run", {"parameters": values})[0]

    def request(self, method: str, route: str, **request: Any) -> Any:
        """The JSON reply of a route under ``/api/v1/``, or None if it has none. The keywords are httpx's."""
        return json_of(self._call(method, f"/api/v1/{route}", **request))

    def wait(
        self, job_id: str, *, progress: bool = True, timeout: float | None = None, patience: float = 0
    ) -> dict[str, Any]:
        """The job, once it has succeeded. After ``timeout`` seconds this raises TimeoutError, and the job goes on.

        ``patience`` is for how many seconds to go on asking a server that has stopped answering, as in a restart.
        """
        deadline, pause = time.monotonic() + (math.inf if timeout is None else timeout), 0.02
        job = self._job(job_id, patience)
        bar = click.progressbar(
            length=1000,
            label=job["kind"],
            file=sys.stderr,
            show_eta=False,
            hidden=not progress,
            item_show_func=lambda stage: stage,
        )
        with bar:
            while True:
                bar.update(round(job["progress"]["fraction"] * 1000) - bar.pos, job["progress"]["stage"])
                bar.render_progress()  # a new stage, at the same fraction
                if job["state"] == "succeeded":
                    return job
                if job["state"] not in ("queued", "running"):
                    raise JobFailed(job)
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"The job {job_id} is still {job['state']}.")
                time.sleep(pause := min(pause * 1.5, POLL_SECONDS))
                job = self._job(job_id, patience)

    def _job(self, job_id: str, patience: float) -> dict[str, Any]:
        give_up = time.monotonic() + patience
        while True:
            try:
                return dict(self.request("GET", f"jobs/{quote(str(job_id), safe='')}"))
            except ClientError as error:
                is_refusal = isinstance(error, ServerError) and error.status not in (502, 503, 504)
                if is_refusal or time.monotonic() >= give_up:
                    raise
            time.sleep(POLL_SECONDS)

    @overload
    def stream_blob(
        self,
        table: str,
        key_column: str,
        key_value: object,
        column: str,
        sink: None = None,
        chunk_size: int = ...,
        **at: Any,
    ) -> Iterator[bytes]: ...

    @overload
    def stream_blob(
        self,
        table: str,
        key_column: str,
        key_value: object,
        column: str,
        sink: IO[bytes],
        chunk_size: int = ...,
        **at: Any,
    ) -> int: ...

    def stream_blob(
        self,
        table: str,
        key_column: str,
        key_value: object,
        column: str,
        sink: IO[bytes] | None = None,
        chunk_size: int = CHUNK_SIZE,
        **at: Any,
    ) -> Iterator[bytes] | int:
        """Chunks of at most ``chunk_size`` bytes, or with a ``sink`` the number of bytes written to it.

        It resumes after a dropped connection, and raises BlobChanged rather than join two blobs. The keywords are
        ``offset``, ``length``, ``version``, ``tag``, ``branch`` and ``retries``.
        """
        if chunk_size < 1:
            raise ValueError("chunk_size must be at least 1.")
        chunks = self._download(table, key_column, key_value, column, **at).chunks(chunk_size)
        if sink is None:
            return chunks
        count = 0
        for chunk in chunks:
            sink.write(chunk)
            count += len(chunk)
        return count

    def read_blob(self, table: str, key_column: str, key_value: object, column: str, **at: Any) -> bytes | None:
        """The blob, or None if the cell is null. The keywords are those of ``stream_blob``."""
        download = self._download(table, key_column, key_value, column, **at)
        data = b"".join(download.chunks(CHUNK_SIZE))
        return None if download.is_null else data

    def read_blobs(
        self,
        table: str,
        key_column: str,
        key_values: Iterable[object],
        column: str,
        *,
        missing_ok: bool = False,
        keys_a_request: int = 1000,
        version: int | None = None,
        tag: str | None = None,
        branch: str | None = None,
        retries: int = 8,
    ) -> Iterator[bytes | None]:
        """Each key's blob, in the order of the keys, or None for a null cell. It asks for many in each request.

        A key that cannot be answered raises ServerError when reached. With ``missing_ok``, one with no row gives None.
        It resumes after a dropped connection, and downloads a blob that is too large for a batch on its own.
        """
        if keys_a_request < 1:
            raise ValueError("keys_a_request must be at least 1.")
        cell = {"column": column, "key_column": key_column, **_given(version=version, tag=tag, branch=branch)}
        batches = blob_batches.Batches(self._http, table, cell, retries, missing_ok=missing_ok)
        return batches.blobs(map(_key, key_values), keys_a_request)

    def write_blob(
        self,
        table: str,
        column: str,
        data: bytes | str | os.PathLike[str] | IO[bytes],
        *,
        key_column: str | None = None,
        key_value: object = None,
        values: Mapping[str, Any] | None = None,
        branch: str | None = None,
    ) -> dict[str, Any]:
        """Put bytes, a path or a file into the row with that key, or else into a new row with these ``values``."""
        query = _given(table=table, column=column, key_column=key_column, key_value=_key(key_value), branch=branch)
        if values is not None:
            query["values"] = json.dumps(_plain(values), default=lambda raw: base64.b64encode(raw).decode())
        with ExitStack() as stack:
            file = stack.enter_context(open(data, "rb")) if isinstance(data, str | os.PathLike) else data
            content = file if isinstance(file, bytes) else _body_of(file)
            headers = {"content-type": "application/octet-stream"}
            return dict(json_of(self._call("PUT", blobs.PATH, params=query, content=content, headers=headers)))

    def _download(
        self,
        table: str,
        key_column: str,
        key_value: object,
        column: str,
        *,
        offset: int = 0,
        length: int | None = None,
        version: int | None = None,
        tag: str | None = None,
        branch: str | None = None,
        retries: int = 8,
    ) -> blobs.Download:
        query = _given(table=table, column=column, key_column=key_column, key_value=_key(key_value))
        return blobs.Download(
            self._http, query | _given(version=version, tag=tag, branch=branch), offset, length, retries
        )

    def _statement(self, statement: str, parameters: Parameters) -> dict[str, Any]:
        self._has_settings |= statement.lstrip()[:3].upper() == "SET"
        return {"sql": statement, "session": self.name, "catalog": self.catalog, **_encoded(parameters)}

    def _table(self, route: str, body: dict[str, Any]) -> tuple[pa.Table, str | None]:
        """The rows, and the id of the job that the statement has queued."""
        query_id = uuid.uuid4().hex
        try:
            reply = self._call("POST", route, json=body | {"query_id": query_id}, headers={"accept": ARROW_STREAM})
            return pa.ipc.open_stream(reply.content).read_all(), reply.headers.get("x-job-id")
        except KeyboardInterrupt:
            with suppress(httpx.TransportError):
                self._http.post(f"/api/v1/sql/{query_id}/cancel")
            raise

    def _call(self, method: str, route: str, **request: Any) -> httpx.Response:
        with self._reaching():
            check(reply := self._http.call(method, route, timeout=self._patient, **request))
        return reply

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise Unreachable(f"Cannot reach the server at {self._http.base_url}: {error}") from error


def _body_of(file: IO[bytes]) -> Body | Iterator[bytes]:
    if not (hasattr(file, "seekable") and file.seekable()):
        return iter(lambda: file.read(CHUNK_SIZE), b"")
    start = file.tell()

    def pieces() -> Iterator[bytes]:
        file.seek(start)
        yield from iter(lambda: file.read(CHUNK_SIZE), b"")

    return Body(pieces)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _key(value: object) -> str | None:
    plain = _plain(value)
    return None if plain is None else str(plain).lower() if isinstance(plain, bool) else str(plain)


def _plain(value: Any) -> Any:
    """The value as JSON has it."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, date | time_of_day):
        return value.isoformat()
    if isinstance(value, Decimal | uuid.UUID):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's arrays and numbers


def _encoded(parameters: Parameters) -> dict[str, str]:
    """As one row of Arrow, which unlike JSON carries bytes, times, decimals and NaN."""
    if not parameters:
        return {}
    named = parameters if isinstance(parameters, Mapping) else {str(n): each for n, each in enumerate(parameters, 1)}
    row = pa.table(
        {
            name: pa.array([value], pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
            for name, value in named.items()
        }
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, row.schema) as writer:
        writer.write_table(row)
    return {"arrow_parameters": base64.b64encode(sink.getvalue()).decode()}
