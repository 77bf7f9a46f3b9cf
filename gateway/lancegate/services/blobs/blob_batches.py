"""Many blobs by key as one Arrow stream. Each key gets the answer that the blob gateway would give it."""

import logging
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain, islice

import pyarrow as pa
from django.conf import settings

from lancegate.core.arrow.columns import is_blob
from lancegate.core.errors import LancegateError, TooLarge, Unavailable
from lancegate.door.blobs.descriptions import Blob
from lancegate.door.blobs.finding import BlobColumn, Found
from lancegate.records.audit import traffic
from lancegate.services.blobs import downloads

logger = logging.getLogger(__name__)

SCHEMA = pa.schema(
    [
        pa.field("key", pa.string(), nullable=False),
        pa.field("status", pa.int16(), nullable=False),
        pa.field("data", pa.large_binary()),
        pa.field("size", pa.int64()),
        pa.field("media_type", pa.string()),
        pa.field("etag", pa.string()),
        pa.field("error", pa.string()),
    ]
)
PIECE_BYTES = 2 * 2**20
LOOKUP_KEYS = 1024
# Looking up a cell of a plain binary column reads it, so each lookup is sized to fit in about ``_CELL_BYTES``.
_FIRST_CELLS, _MOST_CELLS, _CELL_BYTES = 16, 256, 16 * 2**20
_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"

_Answer = tuple[str, Found | LancegateError]

_readers = ThreadPoolExecutor(16, "blob-batches")


def stream(column: BlobColumn, name: str, keys: Sequence[str]) -> Iterator[bytes]:
    """A row for each key, in order. An error that affects every key is raised here, before streaming starts."""
    pieces = _pieces(column, name, keys)
    next(pieces)
    return pieces


def _pieces(column: BlobColumn, name: str, keys: Sequence[str]) -> Generator[bytes, None, None]:
    with downloads.counted(column.table.caller.user):
        answers = _answers(column, keys, holds_cells=not is_blob(column.table.field(name)))
        groups = _in_groups(chain(list(islice(answers, 1)), answers))
        yield b""
        opening = SCHEMA.serialize().to_pybytes()
        for group in groups:
            yield b"".join([opening, _batch(group).serialize()])
            opening = b""
        yield opening + _END_OF_STREAM


def _answers(column: BlobColumn, keys: Sequence[str], *, holds_cells: bool) -> Iterator[_Answer]:
    done, count, largest = 0, _FIRST_CELLS if holds_cells else LOOKUP_KEYS, 1
    while some := keys[done : done + count]:
        try:
            found = column.find(some)
        except LancegateError as error:
            if not done:
                raise
            # The reply has begun, so each remaining key still needs a row.
            yield from ((key, error) for key in keys[done:])
            return
        yield from ((key, found[key]) for key in some)
        done += len(some)
        if holds_cells:
            largest = max([largest, *(each.size for each in found.values() if isinstance(each, Blob))])
            count = min(max(_CELL_BYTES // largest, 1), _MOST_CELLS)
        del found


def _in_groups(answers: Iterator[_Answer]) -> Iterator[list[_Answer]]:
    group: list[_Answer] = []
    size = 0
    for key, found in answers:
        group.append((key, found))
        size += found.size if isinstance(found, Blob) else 0
        if size >= PIECE_BYTES or len(group) == LOOKUP_KEYS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _batch(group: list[_Answer]) -> pa.RecordBatch:
    limit = settings.MAX_BATCH_BLOB_BYTES
    too_large = TooLarge(
        f"The blob is over {limit} bytes (LANCEGATE_MAX_BATCH_BLOB_BYTES). Download it alone, from /admin/lance/blob."
    )
    blobs = {key: found for key, found in group if isinstance(found, Blob) and found.size <= limit}
    contents = _contents(blobs)
    rows = []
    for key, found in group:
        outcome = contents.get(key, too_large) if isinstance(found, Blob) else found
        row: dict[str, object] = {"key": key, "status": 204}
        if isinstance(found, Blob):
            row |= {"size": found.size, "media_type": found.media_type, "etag": found.etag}
        if isinstance(outcome, LancegateError):
            row |= {"status": outcome.status, "error": outcome.message}
        elif outcome is not None:
            row |= {"status": 200, "data": outcome}
        rows.append(row)
    batch = pa.RecordBatch.from_pylist(rows, SCHEMA)
    traffic.served(batch["data"].total_values_length)
    return batch


def _contents(blobs: dict[str, Blob]) -> dict[str, bytes | LancegateError]:
    """Each blob's bytes, or its error. Those that need a disk or a store are read in parallel."""
    contents: dict[str, bytes | LancegateError] = {}
    for key, blob in blobs.items():
        if not blob.size:
            contents[key] = b""
        elif blob.opens_at_once:
            with suppress(OSError, LancegateError), closing(blob.open()) as reader:
                if (data := reader.read_now(0, blob.size)) is not None:
                    contents[key] = data
    waiting = [key for key in blobs if key not in contents]
    return contents | dict(zip(waiting, _readers.map(_read, map(blobs.__getitem__, waiting)), strict=True))


def _read(blob: Blob) -> bytes | LancegateError:
    try:
        with closing(blob.open()) as reader:
            return reader.read(0, blob.size)
    except LancegateError as error:
        return error
    except OSError as error:
        logger.warning("Cannot read a blob of a batch: %s", error)
        return Unavailable("The blob cannot be read at the moment. Ask for it again.")
