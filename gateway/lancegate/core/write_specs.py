"""A table's LSM write spec: how upserts are spread over buckets, and which indexes fresh rows carry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from lancegate.core.errors import InvalidInput

MAX_BUCKETS = 1024
# The settings of Lance's shard writer that a spec may carry, with the least value of each.
WRITER_NUMBERS = {
    "backpressure_log_interval_ms": 1,
    "manifest_scan_batch_size": 1,
    "max_memtable_batches": 1,
    "max_memtable_rows": 1,
    "max_memtable_size": 1,
    "max_unflushed_memtable_bytes": 1,
    "max_wal_buffer_size": 1,
    "max_wal_flush_interval_ms": 1,
    "stats_log_interval_ms": 0,
}
# Lance sets memory aside in proportion to these, in the one process that writes for every table.
_WRITER_CEILINGS = {"manifest_scan_batch_size": 1024, "max_memtable_batches": 100_000, "max_memtable_rows": 1_000_000}


class Sharding(StrEnum):
    BUCKET = "bucket"
    IDENTITY = "identity"
    UNSHARDED = "unsharded"


@dataclass(frozen=True)
class WriteSpec:
    """``maintained_indexes`` is None for every index that can be maintained, later ones included."""

    mode: Sharding
    column: str | None = None
    num_buckets: int | None = None
    maintained_indexes: tuple[str, ...] | None = None
    writer_config_defaults: Mapping[str, str] = field(default_factory=dict)

    def check(self) -> None:
        """Refuse what would be wrong on any table."""
        if self.mode is Sharding.UNSHARDED and self.column is not None:
            raise InvalidInput("An unsharded spec takes no column.", field="column")
        if self.mode is not Sharding.UNSHARDED and not self.column:
            raise InvalidInput(f"Sharding by {self.mode} needs a column.", field="column")
        if self.mode is not Sharding.BUCKET and self.num_buckets is not None:
            raise InvalidInput("Only sharding by bucket takes num_buckets.", field="num_buckets")
        if self.mode is Sharding.BUCKET and not 1 <= (self.num_buckets or 0) <= MAX_BUCKETS:
            raise InvalidInput(f"num_buckets must be from 1 to {MAX_BUCKETS:,}.", field="num_buckets")
        for name, value in self.writer_config_defaults.items():
            if problem := _setting_problem(name, value):
                raise InvalidInput(problem, field="writer_config_defaults")

    def writer_numbers(self) -> dict[str, int]:
        """The numeric writer settings, without any invalid ones, which another program may have stored."""
        settings = self.writer_config_defaults.items()
        return {
            name: int(text) for name, text in settings if name in WRITER_NUMBERS and not _setting_problem(name, text)
        }

    def sharding(self) -> dict[str, str | int]:
        parts = {"mode": self.mode.value, "column": self.column, "num_buckets": self.num_buckets}
        return {name: value for name, value in parts.items() if value is not None}


def _setting_problem(name: str, text: str) -> str | None:
    if name == "durable_write":
        return None if text == "true" else "durable_write must be 'true': without it a crash loses acknowledged rows."
    if name not in WRITER_NUMBERS:
        return f"There is no writer setting {name[:100]!r}. Use durable_write, {', '.join(WRITER_NUMBERS)}."
    least, most = WRITER_NUMBERS[name], _WRITER_CEILINGS.get(name, 2**40)
    if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
        return f"{name} must be a whole number from {least} to {most:,}."
    return None
