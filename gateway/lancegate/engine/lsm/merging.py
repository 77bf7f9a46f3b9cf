"""What readers and the compactor share: reducing a shard's writes to the newest row of each key."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from lancegate.core.arrow.columns import primary_key
from lancegate.core.errors import TableUnreadable
from lancegate.engine.failures import check_store, is_lance_failure
from lancegate.engine.format.memwal import TOMBSTONE

logger = logging.getLogger(__name__)

_POSITION = "_lancegate_position"


@contextmanager
def reading_state() -> Iterator[None]:
    """Raises ``TableUnreadable`` for a failure on a MemWAL's own files. Such a failure is not the caller's fault, and
    must not be mistaken for an empty MemWAL."""
    try:
        yield
    except BaseException as error:
        if not is_lance_failure(error) and not isinstance(error, pa.ArrowException):
            raise
        check_store(error)
        logger.warning("Cannot use a MemWAL: %s", error)
        raise TableUnreadable(
            "The files that hold the table's fresh rows are missing or damaged. The server's log has the details."
        ) from error


def stored_rows(schema: pa.Schema, parts: Iterable[pa.Table]) -> pa.Table:
    """Entries and generations as one table. Every column allows nulls, which a tombstone holds beside its key."""
    stored = pa.schema([*(field.with_nullable(True) for field in schema), pa.field(TOMBSTONE, pa.bool_())])
    tables = [part.select(stored.names).cast(stored) for part in parts if part.num_rows]
    return pa.concat_tables(tables) if tables else pa.Table.from_batches([], stored)


def newest(schema: pa.Schema, rows: pa.Table) -> pa.Table:
    """Keeps the last row of each key. The rows must come oldest first, and they stay in that order."""
    key = primary_key(schema)
    numbered = rows.select(key).append_column(_POSITION, pa.arange(0, rows.num_rows))
    positions = numbered.group_by(key).aggregate([(_POSITION, "max")])[f"{_POSITION}_max"]
    return rows if len(positions) == rows.num_rows else rows.take(positions.sort())
