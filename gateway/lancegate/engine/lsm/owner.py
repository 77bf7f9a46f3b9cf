"""The shard writers of one table. Only the writer process has any, and it calls them one request at a time.

There is no lease. Opening a shard fences whoever had it before, whose next write then fails and is not applied.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from lance.mem_wal import ShardWriter, evaluate_sharding_spec

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.write_specs import MAX_BUCKETS, Sharding, WriteSpec
from lancegate.engine.failures import is_lance_failure, own_words, plain_message
from lancegate.engine.format.memwal import Manifest, MemWal, shard_id
from lancegate.engine.lsm import specs, state
from lancegate.engine.lsm.merging import reading_state
from lancegate.engine.storage.locations import FileFacts

logger = logging.getLogger(__name__)

_MEMTABLE_ROWS = 100_000  # Lance's default, and the most that it takes in one write
_ONLY_SHARD = shard_id(Sharding.UNSHARDED, pa.NA)


class Owner:
    def __init__(self, memwal: MemWal) -> None:
        self._writers: dict[str, ShardWriter] = {}
        self._claims: dict[str, tuple[Manifest, FileFacts | None]] = {}  # the shard manifest written on opening
        self._memwal = memwal
        self._backlog: int | None = None

    @property
    def is_idle(self) -> bool:
        return not self._writers

    def follow(self, memwal: MemWal) -> None:
        """Go on with the table's latest version. Writers that were opened for other columns or files are closed."""
        if memwal is self._memwal:
            return
        old, self._memwal, self._backlog = self._memwal, memwal, None
        if self._were_files_replaced():
            # A writer would go on after a gap in the restored log, and its closing would cover entries it never had.
            for shard in self._writers:
                memwal.fence(shard, self._claims[shard][0].writer_epoch)
            self.close()
        is_alike = old.details == memwal.details and old.schema.equals(memwal.schema)
        for shard in self._writers.keys() - (memwal.shards() if is_alike else ()):
            self._discard(shard)

    def _were_files_replaced(self) -> bool:
        """Whether the files were replaced, as by a restore. That affects every shard, so checking one is enough."""
        if (shard := next(iter(self._writers), None)) is None:
            return False
        manifest, facts = self._claims[shard]
        return self._memwal.manifest_facts(shard, manifest.version) != facts

    def put(self, rows: pa.Table) -> int:
        """Upserts the rows, durably by the time it returns, and atomically for each shard up to ``max_memtable_rows``.
        Returns about how many bytes now await compaction."""
        spec = specs.read(self._memwal)
        if spec is None or not rows.schema.equals(self._memwal.schema):
            raise Unavailable("The table changed while the rows were on their way. Try again.")
        if self._backlog is None:
            self._backlog = sum(bucket.bytes for bucket in state.buckets(self._memwal))
        parts = self._route(spec, rows)
        most = spec.writer_numbers().get("max_memtable_rows", _MEMTABLE_ROWS)
        for shard, part in parts.items():
            with self._using(shard) as writer:
                for start in range(0, part.num_rows, most):
                    writer.put(part.slice(start, most), max_bytes=2**40)
        self._backlog += rows.nbytes
        return self._backlog

    def seal(self) -> None:
        """Turn every shard's tail into a generation, including what a writer that died has left."""
        with reading_state():
            shards = self._memwal.shards()
            unsealed = [shard for shard in shards if self._memwal.has_tail(shard, self._memwal.manifest(shard))]
        for shard in unsealed:
            with self._using(shard) as writer:
                writer.close()  # Lance has no other way to flush
            del self._writers[shard]
        self.close()

    def close(self) -> None:
        for shard in list(self._writers):
            self._discard(shard)

    def _route(self, spec: WriteSpec, rows: pa.Table) -> dict[str, pa.RecordBatch]:
        (batch,) = rows.combine_chunks().to_batches()
        if spec.mode is Sharding.UNSHARDED:
            return {_ONLY_SHARD: batch}
        sharding = self._memwal.details["sharding_specs"][0]
        values = evaluate_sharding_spec(batch, sharding, self._memwal.dataset.lance_schema).column(0)
        shards = {shard_id(spec.mode, value): value for value in values.unique()[: MAX_BUCKETS + 1]}
        is_new = spec.mode is Sharding.IDENTITY and not shards.keys() <= self._writers.keys()
        if is_new and len(shards.keys() | self._memwal.shards()) > MAX_BUCKETS:
            raise InvalidInput(
                f"Sharding by identity allows {MAX_BUCKETS:,} different values of {spec.column!r}. Shard by bucket."
            )
        if len(shards) == 1:
            return dict.fromkeys(shards, batch)
        return {shard: batch.filter(pc.equal(values, value)) for shard, value in shards.items()}

    @contextmanager
    def _using(self, shard: str) -> Iterator[ShardWriter]:
        """Yields the shard's writer. One that fails is discarded, so that the next request claims the shard again."""
        try:
            if shard not in self._writers:
                self._writers[shard] = self._claim(shard)
            yield self._writers[shard]
        except BaseException as error:
            self._discard(shard)
            if not is_lance_failure(error):
                raise
            logger.warning("The writer of shard %s of %s failed: %s", shard, self._memwal.dataset.uri, error)
            if "fenced" in own_words(error).lower():
                raise Unavailable("Another writer has taken over one of the table's buckets. Try again.") from error
            if "Invalid user input" in str(error):
                raise InvalidInput(plain_message(error)) from error
            raise Unavailable("The table's log cannot be written. The server's log has the details.") from error

    def _claim(self, shard: str) -> ShardWriter:
        """Opens a writer on the shard, which replays the shard's log."""
        memwal = self._memwal
        spec = specs.read(memwal)
        # Lance ignores the stored settings. A buffer of one byte writes each batch at once, not at the next tick.
        settings: dict[str, Any] = (spec.writer_numbers() if spec else {}) | {
            "durable_write": True,
            "max_wal_buffer_size": 1,
        }
        watermark = memwal.watermarks.get(shard, 0)
        if memwal.manifest(shard).current_generation <= watermark:
            # A clone or a restore brought the watermark without the files. Counting from 1 again would make new
            # generations look compacted.
            memwal.dataset.mem_wal_writer(shard, **settings).close()
            memwal.number_generations_after(shard, watermark)
        writer = memwal.dataset.mem_wal_writer(shard, **settings)
        claimed = memwal.manifest(shard)
        self._claims[shard] = claimed, memwal.manifest_facts(shard, claimed.version)
        return writer

    def _discard(self, shard: str) -> None:
        """Closing ends the writer's timers. If it fails, the log still holds every row."""
        if (writer := self._writers.pop(shard, None)) is not None:
            with suppress(OSError):
                writer.close()
