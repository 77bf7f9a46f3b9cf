"""Blob columns as SQL sees them: bytes where a statement asks for them, and otherwise a size and a link."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings

from lancegate.core.arrow import binary_columns
from lancegate.door.access import governed_blobs
from lancegate.door.access.tables import OpenTable
from lancegate.engine.blobs import blob_runs
from lancegate.engine.blobs.blob_sources import Source
from lancegate.engine.format.descriptors import sizes
from lancegate.engine.reads import scans

BATCH_BYTES = 32 * 2**20
LINK = pa.struct([("size", pa.int64()), ("url", pa.string())])
# A field's metadata says which of the two it holds, and follows the column through a query.
FORM = b"lancegate:blob"
BYTES, LINKS = b"bytes", b"link"


def blob_field(name: str, *, as_bytes: bool) -> pa.Field:
    return pa.field(name, pa.large_binary() if as_bytes else LINK, metadata={FORM: BYTES if as_bytes else LINKS})


def form_of(field: pa.Field) -> bytes | None:
    """Whether the field holds blob bytes, a link or neither. A cast keeps metadata, so the type must match too."""
    form = (field.metadata or {}).get(FORM)
    return form if (form, field.type) in ((BYTES, pa.large_binary()), (LINKS, LINK)) else None


def link_start() -> str:
    return f"{settings.PATH_PREFIX}/admin/lance/blob?"


def links(table: OpenTable, column: str, descriptors: pa.Array, row_ids: pa.Array) -> pa.Array:
    if descriptors.null_count == len(descriptors):
        return pa.nulls(len(descriptors), LINK)
    point = {"version": table.version, **({"branch": table.branch} if table.branch else {})}
    query = urlencode({"table": str(table.ref), "column": column, **point, "key_column": scans.ROW_ID, "key_value": ""})
    urls = pc.binary_join_element_wise(link_start() + query, row_ids.cast(pa.string()), "")
    return pa.StructArray.from_arrays([sizes(descriptors), urls], fields=list(LINK), mask=descriptors.is_null())


def with_bytes(table: OpenTable, batch: pa.RecordBatch, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The batch, which holds row ids, with the bytes of these blob columns added, in pieces of bounded size."""
    row_ids = batch[scans.ROW_ID].to_pylist()
    sources = {name: governed_blobs.by_row_id(table, name, row_ids) for name in columns}
    start, size = 0, 0
    for row in range(len(row_ids)):
        size += sum(source.size for each in sources.values() if (source := each[row]) is not None)
        if size >= BATCH_BYTES or row == len(row_ids) - 1:
            piece = batch[start : row + 1]
            for name, each in sources.items():
                piece = piece.append_column(name, _read_all(each[start : row + 1]))
            yield piece
            start, size = row + 1, 0


def _read_all(sources: list[Source | None]) -> pa.Array:
    lengths = [None if source is None else source.size for source in sources]
    return binary_columns.array(lengths, pa.py_buffer(b"".join(blob_runs.pieces(sources, sum(filter(None, lengths))))))
