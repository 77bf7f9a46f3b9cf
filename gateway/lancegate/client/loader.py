"""Feeds a training job: one version of a table, shuffled, in shards and batches, with blobs as bytes."""

import hashlib
import os
import sys
import threading
import time
import uuid
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.client import streams
from lancegate.client.errors import ClientError, RightsChanged, ServerError, check
from lancegate.client.retries import READ_FAILURES, pause_or_raise
from lancegate.client.values import given

if TYPE_CHECKING:
    from lancegate.client.session import Session

REQUEST_BYTES = 64 * 2**20  # small batches are fetched several at a time, up to this
_RENEWALS_A_LEASE = 6
_SECONDS_ON_TRUST = 5  # how often rights are checked again, since prefetched rows can last a slow job for hours
_ORDER = ("filter", "batch_size", "shuffle", "seed", "rank", "world_size", "drop_last")


@dataclass(frozen=True)
class _Version:
    """One version, as it looked to the caller when the loader began."""

    table: str
    at: dict[str, Any]
    lease: str
    seconds: float
    max_rows: int
    table_id: str
    rights: str
    row_ids: pa.Array


def _route(table: str, rest: str) -> str:
    return f"tables/{quote(table, safe='')}/{rest}"


class Loader:
    """See ``Session.loader``. It has connections of its own, and its pickle holds the API key."""

    def __init__(
        self,
        session: "Session",
        table: str,
        columns: Sequence[str] | None = None,
        *,
        batch_size: int = 256,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        shuffle: bool = True,
        drop_last: bool = False,
        filter: str | None = None,
        version: int | None = None,
        tag: str | None = None,
        branch: str | None = None,
        prefetch: int = 3,
        retries: int = 20,
    ) -> None:
        if batch_size < 1 or prefetch < 1:
            raise ValueError("batch_size and prefetch must be at least 1.")
        if not 0 <= rank < world_size:
            raise ValueError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
        if isinstance(columns, str) or (columns is not None and not len(columns)):
            raise ValueError("columns must be a list of one or more names.")
        self.columns, self.filter = None if columns is None else list(columns), filter
        self.batch_size, self.shuffle, self.seed, self.drop_last = batch_size, shuffle, seed, drop_last
        self.rank, self.world_size, self.epoch = rank, world_size, 0
        self._session, self._prefetch, self._retries = session, prefetch, retries
        self._start = self._position = 0  # in batches: where the next pass starts, and where the last one has got to
        self._maker: int | None = os.getpid()
        self._renewer: tuple[int, threading.Event] | None = None
        self._read = self._pin(table, given(version=version, tag=tag, branch=branch))
        self._keep_lease()
        try:
            self.schema: pa.Schema = self._take([]).schema
        except BaseException:
            self.close()
            raise

    @property
    def table(self) -> str:
        return self._read.table

    @property
    def version(self) -> int:
        return int(self._read.at["version"])

    def __len__(self) -> int:
        """The number of batches that this rank gets in one epoch."""
        rows = len(self._read.row_ids)
        if self.drop_last:
            return rows // self.world_size // self.batch_size
        return -(-len(range(self.rank, rows, self.world_size)) // self.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has an order of its own. Call it on every rank."""
        if epoch != self.epoch:
            self.epoch, self._start, self._position = epoch, 0, 0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Yield a whole epoch, or the rest of one just after ``load_state_dict``. PyTorch's workers take turns."""
        torch_data = sys.modules.get("torch.utils.data")
        worker = torch_data.get_worker_info() if torch_data else None
        own, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        self._position, self._start = self._start, 0
        self._keep_lease()
        return self._batches(range(self._position + (own - self._position) % workers, len(self), workers))

    def state_dict(self) -> dict[str, Any]:
        """The loader's position as plain values, with no secret. ``batches`` counts those yielded, not prefetched."""
        read = self._read
        where = {"table": read.table, "table_id": read.table_id, "at": dict(read.at), "rights": read.rights}
        order = {name: getattr(self, name) for name in _ORDER}
        return where | order | {"rows": len(read.row_ids), "epoch": self.epoch, "batches": self._position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume after the state's last batch, in the state's table version even if this loader began with another."""
        for name in _ORDER:
            if state[name] != getattr(self, name):
                raise ValueError(f"The state is of a loader with {name}={state[name]!r}, not {getattr(self, name)!r}.")
        if state["table_id"].partition("/")[0] != self._read.table_id.partition("/")[0]:
            raise ValueError(f"The state is of another table, which was called {state['table']}.")
        read = self._read if state["at"] == self._read.at else self._pin(self.table, state["at"])
        _expect_same(read, state["table_id"], state["rights"], state["rows"] == len(read.row_ids))
        if read is not self._read:
            self._release()
            self._read, self._maker = read, os.getpid()
            self._keep_lease()
        self.epoch, self._start, self._position = state["epoch"], state["batches"], state["batches"]

    def close(self) -> None:
        """Release the lease, so the version can be vacuumed. Otherwise it lapses within an hour of the loader's end."""
        self._release()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Passes ``isinstance`` for PyTorch's ``IterableDataset`` once the program has imported that."""
        return getattr(sys.modules.get("torch.utils.data"), "IterableDataset", type(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self) | {"_maker": None, "_renewer": None}

    def _pin(self, table: str, at: Mapping[str, Any]) -> _Version:
        session, lease = self._session, str(uuid.uuid4())
        asked = {**at, "catalog": session.catalog, "session": session.name}
        held = session.request("PUT", _route(table, f"leases/{lease}"), json=asked)
        name, at = held["table"], given(version=held["version"], branch=held["branch"])
        try:
            route = f"/api/v1/{_route(name, 'row-ids')}"
            reply = session.call("POST", route, json=given(**at, filter=self.filter))
        except ServerError:
            _release(session, name, lease)
            raise
        row_ids = pa.ipc.open_stream(reply.content).read_all()[0].combine_chunks()
        marks = reply.headers["x-table-id"], reply.headers["x-rights"]
        return _Version(name, at, lease, held["seconds"], held["max_rows"], *marks, row_ids)

    def _keep_lease(self) -> None:
        """Start this process's thread that renews the lease for as long as its copy of the loader lives."""
        if self._renewer is None or self._renewer[0] != os.getpid():
            self._renewer = os.getpid(), (stop := threading.Event())
            weakref.finalize(self, stop.set)
            arguments = self._session, self._read, stop, self._maker != os.getpid()
            threading.Thread(target=_renew, args=arguments, name="lancegate-lease", daemon=True).start()

    def _release(self) -> None:
        if self._renewer is not None and self._renewer[0] == os.getpid():
            self._renewer[1].set()
        if self._maker == os.getpid():
            _release(self._session, self.table, self._read.lease)
        self._renewer = self._maker = None

    def _batches(self, numbers: range) -> Iterator[pa.RecordBatch]:
        row_ids = self._read.row_ids
        order = _shuffled(row_ids, f"{self.seed} {self.epoch}") if self.shuffle else row_ids
        shard, size = order[self.rank :: self.world_size], self.batch_size
        waiting, together, checked = iter(numbers), 1, time.monotonic()
        fetching: deque[tuple[list[int], Future[list[pa.RecordBatch]]]] = deque()
        threads = ThreadPoolExecutor(self._prefetch, "lancegate-loader")

        def ask() -> None:
            while len(fetching) < self._prefetch and (some := list(islice(waiting, together))):
                fetching.append((some, threads.submit(self._fetch, [shard.slice(n * size, size) for n in some])))

        try:
            ask()
            while fetching:
                some, coming = fetching.popleft()
                batches = coming.result()
                fitting = REQUEST_BYTES * len(batches) // max(sum(each.nbytes for each in batches), 1)
                together = max(min(fitting, 8 * len(batches), self._read.max_rows // size), 1)
                ask()
                for number, batch in zip(some, batches, strict=True):
                    if number == numbers[-1] != numbers[0] or time.monotonic() - checked > _SECONDS_ON_TRUST:
                        self._take([])
                        checked = time.monotonic()
                    self._position = number + 1
                    yield batch
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _fetch(self, wanted: list[pa.Array]) -> list[pa.RecordBatch]:
        """Each batch has buffers of its own, so that keeping or pickling one does not keep the others."""
        row_ids, most = pa.concat_arrays(wanted).to_pylist(), self._read.max_rows
        rows = pa.concat_tables(self._take(row_ids[start : start + most]) for start in range(0, len(row_ids), most))
        if list(map(len, batches := rows.to_batches())) == list(map(len, wanted)):
            return list(map(_with_small_columns_apart, batches))
        starts = range(0, len(row_ids), self.batch_size)
        return [pa.concat_batches(rows.slice(start, self.batch_size).to_batches()) for start in starts]

    def _take(self, row_ids: list[int]) -> pa.Table:
        read = self._read
        route = f"/api/v1/{_route(read.table, 'take')}"
        body = given(**read.at, row_ids=row_ids, columns=self.columns, batch_size=self.batch_size)
        for failures in count(1):
            try:
                with self._session.http.read("POST", route, body=body) as reply:
                    check(reply)
                    rows, headers = streams.table_of(reply), reply.headers
                break
            except READ_FAILURES as error:
                if isinstance(error, ServerError) and error.status in (401, 403):
                    raise RightsChanged(f"The loader may no longer read {read.table}: {error}") from error
                pause_or_raise(error, failures, self._retries, f"The loader cannot fetch rows of {read.table}")
        _expect_same(read, headers["x-table-id"], headers["x-rights"], len(rows) == len(row_ids))
        return rows


def _with_small_columns_apart(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Copy the small columns. A batch arrives as one buffer, so keeping only its labels would keep the blobs too."""
    columns = [each if 4 * each.nbytes > batch.nbytes else pa.concat_arrays([each]) for each in batch.columns]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _expect_same(read: _Version, table_id: str, rights: str, has_same_rows: bool) -> None:
    if table_id != read.table_id:
        raise ClientError(f"{read.table}, or its branch, was dropped and made again after the loader began.")
    if rights != read.rights or not has_same_rows:
        raise RightsChanged(
            f"Your rights on {read.table} changed after the loader began: a row filter or a mask now shows other "
            "rows or values. Make a new loader to read what you may now see."
        )


def _shuffled(row_ids: pa.Array, seed: str) -> pa.Array:
    """Shuffle by sorting on a SplitMix64 hash, so that every machine and release gets the same order."""

    def number(value: int) -> pa.Scalar:
        return pa.scalar(value, pa.uint64())

    salt = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8], "little")
    keys = pc.add(pc.multiply(row_ids, number(0x9E3779B97F4A7C15)), number(salt))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = pc.multiply(pc.bit_wise_xor(keys, pc.shift_right(keys, number(shift))), number(factor))
    return row_ids.take(pc.sort_indices(keys))


def _renew(session: "Session", read: _Version, stop: threading.Event, at_once: bool) -> None:
    """Renew the lease until ``stop`` is set. Errors are ignored here: the next fetch will hit and report them."""
    while at_once or not stop.wait(read.seconds / _RENEWALS_A_LEASE):
        at_once = False
        with suppress(ClientError), closing(session.copy()) as own:
            own.request("PUT", _route(read.table, f"leases/{read.lease}"), json=read.at)


def _release(session: "Session", table: str, lease: str) -> None:
    with suppress(ClientError), closing(session.copy(retries=0)) as own:
        own.request("DELETE", _route(table, f"leases/{lease}"))
