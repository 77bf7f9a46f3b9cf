"""Rows by their ids, in the order asked for and with blobs as bytes, as a data loader reads them."""

from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from django.utils.crypto import salted_hmac

from lancegate.core.actions import Action
from lancegate.core.arrow import binary_columns
from lancegate.core.arrow.binary_columns import Unread
from lancegate.core.arrow.columns import contains_blob, is_binary, is_blob, with_optional_fields, with_wide_keys
from lancegate.core.errors import InvalidInput
from lancegate.door.access import governed, governed_blobs, metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads.scanning import ROW_ID
from lancegate.engine.blobs import blob_runs
from lancegate.engine.blobs.blob_sources import Source

_BYTES_AT_ONCE = 32 * 2**20
_BATCH_BYTES = 4 * 2**20
_FIRST_ROWS, _FIRST_ROWS_WITH_BYTES = 1024, 16


def identity(table: OpenTable) -> str:
    """An id of the table and branch, which differs if either is recreated under the same name."""
    branch = metadata.branches(table).get(table.branch) if table.branch else None
    return f"{table.id}/{branch.id}" if branch else str(table.id)


def rights(table: OpenTable) -> str:
    """A digest of the caller's row filters and masks. It is an HMAC, as they could be guessed from a plain hash."""
    rules = f"{table.rules_digest} {sorted(table.masks.items())}"
    return salted_hmac("lancegate.rights", rules, algorithm="sha256").hexdigest()[:32]


def take(
    table: OpenTable, row_ids: Sequence[int], columns: Sequence[str] | None, batch_size: int | None = None
) -> Iterator[bytes]:
    """Return these rows as an Arrow stream. Hidden rows are left out, just as missing ones are.

    A batch has ``batch_size`` rows if the server can hold that many without their blobs.
    """
    table.expect(Action.SELECT)
    fields = [table.field(name) for name in dict.fromkeys(columns or table.schema.names)]
    if nested := [each.name for each in fields if contains_blob(each) and not is_blob(each)]:
        raise InvalidInput(f"The column {nested[0]!r} has blobs inside it. Leave it out, and fetch those by key.")
    blobs, plain = [each.name for each in fields if is_blob(each)], [each for each in fields if not is_blob(each)]
    schema = pa.schema(
        pa.field(each.name, pa.large_binary()) if is_blob(each) else with_optional_fields(with_wide_keys(each))
        for each in fields
    )
    visible = governed.VisibleRows(table)

    def found() -> Iterator[pa.RecordBatch]:
        done, count = 0, _FIRST_ROWS_WITH_BYTES if any(is_binary(each.type) for each in plain) else _FIRST_ROWS
        while wanted := row_ids[done : done + (count - count % (batch_size or 1) or count)]:
            rows = visible.with_ids(wanted).scan([each.name for each in plain], with_row_id=True).stream().read_all()
            places = pc.index_in(pa.array(wanted, pa.uint64()), rows[ROW_ID].combine_chunks()).drop_null()
            yield from filter(len, rows.take(places).to_batches())
            done, count = done + len(wanted), max(min(8 * count, count * _BYTES_AT_ONCE // max(rows.nbytes, 1)), 1)

    def batches() -> Iterator[list[pa.Array | Unread]]:
        for rows in found():
            ids = rows[ROW_ID].to_pylist()
            sources = {name: governed_blobs.by_row_id(table, name, ids, may_map=True) for name in blobs}
            # Check now, while an error can still set the response's status.
            blob_runs.expect_whole(chain(*sources.values()))
            size = rows.nbytes + sum(source.size for each in sources.values() for source in each if source)
            step = batch_size or max(len(rows) * _BATCH_BYTES // size, 1)
            for some in (slice(start, start + step) for start in range(0, len(rows), step)):
                yield [
                    _unread(sources[each.name][some]) if each.name in sources else rows[each.name][some].cast(each.type)
                    for each in schema
                ]

    return binary_columns.write_stream(schema, batches())


def _unread(sources: Sequence[Source | None]) -> Unread:
    sizes = [None if source is None else source.size for source in sources]
    return Unread(sizes, blob_runs.pieces(sources, binary_columns.PIECE_BYTES))
