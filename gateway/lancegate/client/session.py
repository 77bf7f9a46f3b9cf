"""A connection to one server as one user."""

import base64
import json
import math
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import IO, Any, Self, overload
from urllib.parse import quote

import httpx
import pyarrow as pa

from lancegate.client import blob_batches, blob_files, blobs, streams
from lancegate.client.errors import ClientError, JobFailed, ServerError, Unreachable, check, json_of
from lancegate.client.loader import Loader
from lancegate.client.progress import bar
from lancegate.client.retries import RETRIES, Body, RetryingClient
from lancegate.client.streams import ARROW_STREAM
from lancegate.client.values import Parameters, encoded, given, key_text, plain

CHUNK_SIZE = 2**20
POLL_SECONDS = 0.25

_SETS = re.compile(r"(?:\s|--.*\n|/\*[\s\S]*?\*/)*+(?:SET|USE)\b", re.IGNORECASE)


class Session:
    """``SET`` and ``USE`` last as long as this object. Give two objects one ``name`` to share them.

    Threads may share a session, and other processes may inherit or unpickle it. Its pickle holds the key.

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
        self._url, self._token, self._timeout, self._retries = url, token.strip(), timeout, retries
        self._is_named, self._has_settings = name is not None, False
        self._patient = httpx.Timeout(None, connect=timeout)
        self._clients: dict[int, RetryingClient] = {}

    @property
    def http(self) -> RetryingClient:
        """The HTTP client for the current process, since a fork must not use its parent's connections."""
        if (client := self._clients.get(os.getpid())) is None:
            headers = {"authorization": f"Bearer {self._token}"}
            client = RetryingClient(self._retries, base_url=self._url, headers=headers, timeout=self._timeout)
            client = self._clients.setdefault(os.getpid(), client)
        return client

    def copy(self, *, retries: int | None = None) -> "Session":
        """A session with the same user and settings but its own connections. Closing the copy resets no setting."""
        retries = self._retries if retries is None else retries
        return Session(
            self._url, self._token, catalog=self.catalog, name=self.name, timeout=self._timeout, retries=retries
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.copy())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. An unnamed session first resets its settings, which the server would keep unused."""
        if self._has_settings and not self._is_named and next(iter(self._clients), None) == os.getpid():
            with suppress(ClientError):
                self.sql("RESET ALL")
            self._has_settings = False
        self.http.close()

    def sql(self, statement: str, parameters: Parameters = None) -> pa.Table:
        """The statement's rows. ``parameters`` is a list for ``?`` and ``$1``, or a mapping for ``$name``."""
        return self._table("/api/v1/sql", self._statement(statement, parameters))[0]

    def stream(self, statement: str, parameters: Parameters = None) -> pa.RecordBatchReader:
        """The statement's rows, fetched as they are read. pandas, Polars and DuckDB all take such a reader."""
        with self._cancelable(self._statement(statement, parameters)) as body:
            reply = self.call("POST", "/api/v1/sql", json=body, headers={"accept": ARROW_STREAM}, stream=True)
        return streams.reader_of(reply)

    def write(
        self, table: str, data: Any, *, mode: str = "create_append", on: str | Sequence[str] = ()
    ) -> dict[str, Any]:
        """Write a data frame, or anything else that gives Arrow, in one commit. The reply has ``version`` and ``rows``.

        ``mode`` is ``create``, ``append``, ``create_append``, ``replace``, or ``upsert``, which matches rows ``on``
        some columns or else on the primary key. A pandas index is written only if it has a name.
        """
        query = {"mode": mode, "on": [on] if isinstance(on, str) else list(on)}
        query |= {"catalog": self.catalog, "session": self.name}
        with tempfile.SpooledTemporaryFile(2 * streams.BATCH_BYTES) as file:  # spooled, so that a retry can resend it
            streams.write_rows(data, file)
            headers = {"content-type": ARROW_STREAM, "content-length": str(file.tell())}
            file.seek(0)
            route = f"tables/{quote(table, safe='')}/ingest"
            return dict(self.request("POST", route, params=query, content=_body_of(file), headers=headers))

    def loader(self, table: str, columns: Sequence[str] | None = None, **options: Any) -> Loader:
        """Shuffled Arrow batches with blobs as bytes, all from the version that is the latest now.

        The keywords are ``batch_size``, ``seed``, ``rank``, ``world_size``, ``shuffle``, ``drop_last``, ``filter``,
        ``version``, ``tag``, ``branch``, ``prefetch`` and ``retries``. Shards of one version and seed are disjoint
        and cover every row. If the caller's rights change, it raises RightsChanged.
        """
        return Loader(self.copy(), table, columns, **options)

    def execute(self, statement: str, parameters: Parameters = None, *, progress: bool = False) -> dict[str, Any]:
        """Run a statement, and return a write's status or an upkeep job's report. ``progress`` draws a bar."""
        table, job_id = self._table("/api/v1/sql", self._statement(statement, parameters) | {"wait": False})
        if job_id is not None:
            job = self.wait(job_id, progress=progress)
            return {"status": "ok", "job_id": job_id, "state": job["state"], **(job["result"] or {})}
        is_status = table.column_names[:2] == ["status", "operation"] and len(table) == 1
        return dict(table.to_pylist()[0]) if is_status else {"status": "ok", "rows": len(table)}

    def export(self, statement: str, sink: IO[bytes], format: str, parameters: Parameters = None) -> None:
        """Stream the statement's rows to a file as ``csv``, ``jsonl`` or ``parquet``."""
        body = self._statement(statement, parameters) | {"format": format}
        with self._reaching(), closing(self.call("POST", "/api/v1/sql", json=body, stream=True)) as reply:
            for chunk in reply.iter_bytes():
                sink.write(chunk)

    def retrieve(self, name: str, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> pa.Table:
        """Run a saved retriever."""
        values = {key: plain(value) for key, value in {**(parameters or {}), **more}.items()}
        return self._table(f"/api/v1/retrievers/{quote(name, safe='')}/run", {"parameters": values})[0]

    def request(self, method: str, route: str, **request: Any) -> Any:
        """The JSON reply of a route under ``/api/v1/``, or None if it has none. The keywords are httpx's."""
        return json_of(self.call(method, f"/api/v1/{route}", **request))

    def wait(
        self, job_id: str, *, progress: bool = True, timeout: float | None = None, patience: float = 0
    ) -> dict[str, Any]:
        """The job, once it has succeeded. After ``timeout`` seconds this raises TimeoutError, and the job goes on.

        ``patience`` is for how many seconds to go on asking a server that has stopped answering, as in a restart.
        """
        deadline, pause = time.monotonic() + (math.inf if timeout is None else timeout), 0.02
        job = self._job(job_id, patience)
        with bar(job["kind"], hidden=not progress) as show:
            while True:
                show(job["progress"]["fraction"], job["progress"]["stage"])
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
        data = download.whole()
        return None if download.is_null else data

    def open_blob(
        self, table: str, key_column: str, key_value: object, column: str, **at: Any
    ) -> blob_files.BlobFile | None:
        """The blob as a file that can seek, or None if the cell is null. It fetches little more than is read.

        The keywords are ``version``, ``tag``, ``branch`` and ``retries``.
        """

        def download(offset: int, length: int, etag: str | None = None) -> blobs.Download:
            return self._download(table, key_column, key_value, column, offset=offset, length=length, etag=etag, **at)

        first = download(0, blob_files.LEAST_AHEAD)
        head = first.whole()
        return None if first.is_null else blob_files.BlobFile(partial(download, etag=first.etag), first.size, head)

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
        cell = {"column": column, "key_column": key_column, **given(version=version, tag=tag, branch=branch)}
        batches = blob_batches.Batches(self.http, table, cell, retries, missing_ok=missing_ok)
        return batches.blobs(map(key_text, key_values), keys_a_request)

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
        query = given(table=table, column=column, key_column=key_column, key_value=key_text(key_value), branch=branch)
        if values is not None:
            query["values"] = json.dumps(plain(values), default=lambda raw: base64.b64encode(raw).decode())
        with ExitStack() as stack:
            file = stack.enter_context(open(data, "rb")) if isinstance(data, str | os.PathLike) else data
            content = file if isinstance(file, bytes) else _body_of(file)
            headers = {"content-type": "application/octet-stream"}
            return dict(json_of(self.call("PUT", blobs.PATH, params=query, content=content, headers=headers)))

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
        etag: str | None = None,
    ) -> blobs.Download:
        query = given(table=table, column=column, key_column=key_column, key_value=key_text(key_value))
        return blobs.Download(
            self.http, query | given(version=version, tag=tag, branch=branch), offset, length, retries, etag
        )

    def _statement(self, statement: str, parameters: Parameters) -> dict[str, Any]:
        self._has_settings |= bool(_SETS.match(statement))
        return {"sql": statement, "session": self.name, "catalog": self.catalog, **encoded(parameters)}

    def _table(self, route: str, body: dict[str, Any]) -> tuple[pa.Table, str | None]:
        """The rows, and the id of the job that the statement has queued."""
        with self._cancelable(body) as named:
            reply = self.call("POST", route, json=named, headers={"accept": ARROW_STREAM})
        return pa.ipc.open_stream(reply.content).read_all(), reply.headers.get("x-job-id")

    @contextmanager
    def _cancelable(self, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Ctrl-C stops the statement on the server too."""
        query_id = uuid.uuid4().hex
        try:
            yield body | {"query_id": query_id}
        except KeyboardInterrupt:
            with suppress(httpx.TransportError):
                self.http.post(f"/api/v1/sql/{query_id}/cancel")
            raise

    def call(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Like ``request``, but takes any path on the server and returns the httpx response."""
        with self._reaching():
            check(reply := self.http.call(method, path, timeout=self._patient, **request))
        return reply

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise Unreachable(f"Cannot reach the server at {self.http.base_url}: {error}") from error


def _body_of(file: IO[bytes]) -> Body | Iterator[bytes]:
    if not (hasattr(file, "seekable") and file.seekable()):
        return iter(lambda: file.read(CHUNK_SIZE), b"")
    start = file.tell()

    def pieces() -> Iterator[bytes]:
        file.seek(start)
        yield from iter(lambda: file.read(CHUNK_SIZE), b"")

    return Body(pieces)
