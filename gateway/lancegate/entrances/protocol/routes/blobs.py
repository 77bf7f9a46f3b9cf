"""Many blobs, or ranges of them, in one Arrow reply. ``entrances/protocol/blob_bytes.py`` serves them one at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa
from django.conf import settings
from django.http.response import HttpResponseBase

from lancegate.core.arrow import ipc
from lancegate.core.errors import InvalidInput, LancegateError, NotFound, TooLarge
from lancegate.door.blobs.descriptions import Blob
from lancegate.door.blobs.finding import BlobColumn, asking_for
from lancegate.door.reads.scanning import ROW_ID
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.replies import SNAPSHOT_HEADER, arrow_reply, version_headers
from lancegate.entrances.protocol.routing import table_route
from lancegate.records.audit import traffic

_LOOKUP = 1024  # rows in one scan. LanceDB asks for no more at once, so any refusal comes before the headers.
_LARGEST_ROW_ID = 2**64 - 1


class _Wanted(NamedTuple):
    row_id: int
    offset: int = 0
    length: int | None = None  # None is the whole blob


def fetch_blobs(call: Call) -> HttpResponseBase:
    return _reply(call, call.body.required_text("column"), _whole_blobs)


def fetch_blob_ranges(call: Call) -> HttpResponseBase:
    return _reply(call, "value", _ranges)


def _whole_blobs(call: Call) -> list[_Wanted]:
    row_ids = call.body.required("row_ids", call.body.items("row_ids"))
    if not all(type(each) is int and 0 <= each <= _LARGEST_ROW_ID for each in row_ids):
        call.body.refuse("row_ids", "a list of row ids")
    return list(map(_Wanted, row_ids))


def _ranges(call: Call) -> list[_Wanted]:
    return [
        _Wanted(*(each.required_integer(name, 0, _LARGEST_ROW_ID) for name in _Wanted._fields))
        for each in call.body.inners("ranges")
    ]


def _open(call: Call, wanted: Sequence[_Wanted]) -> BlobColumn:
    column = call.body.required_text("column")
    with asking_for(call.table, column, ROW_ID, (str(each.row_id) for each in wanted)):
        return BlobColumn(call.caller, call.table, call.at, column, ROW_ID)


def _reply(call: Call, name: str, parse: Callable[[Call], list[_Wanted]]) -> HttpResponseBase:
    try:
        wanted = parse(call)
    except InvalidInput:  # a denial takes precedence over a bad request
        _open(call, [])
        raise
    column = _open(call, wanted)
    headers = version_headers(column.table, call.header(SNAPSHOT_HEADER))
    schema = pa.schema([(name, pa.large_binary())])
    batches = (pa.record_batch([values], schema=schema) for values in _in_pieces(_values(column, wanted)))
    reader = pa.RecordBatchReader.from_batches(schema, batches)
    return arrow_reply(call, reader, headers=headers, media_type=ipc.STREAM)


def _values(column: BlobColumn, wanted: Sequence[_Wanted]) -> Iterator[bytes | None]:
    for start in range(0, len(wanted), _LOOKUP):
        some = wanted[start : start + _LOOKUP]
        found = column.find(list({str(each.row_id) for each in some}))
        for blob, offset, length in [_checked(found[str(each.row_id)], each) for each in some]:
            if blob is None or not length:
                yield None if blob is None else b""
            else:
                with closing(blob.open()) as reader:
                    traffic.served(length)
                    yield reader.read(offset, length)


def _checked(found: Blob | LancegateError | None, wanted: _Wanted) -> tuple[Blob | None, int, int]:
    if isinstance(found, NotFound):  # LanceDB shows any 404 as "table not found"
        raise InvalidInput(found.message)
    if isinstance(found, LancegateError):
        raise found
    if found is None:
        return None, 0, 0
    length, limit = found.size if wanted.length is None else wanted.length, settings.MAX_FETCHED_BLOB_BYTES
    if wanted.offset + length > found.size:
        raise InvalidInput(f"A range of row {wanted.row_id} lies outside its blob of {found.size} bytes.")
    if length > limit:
        raise TooLarge(
            f"The blob of row {wanted.row_id} is over {limit} bytes (LANCEGATE_MAX_FETCHED_BLOB_BYTES). "
            "Read it with fetch_blob_files."
        )
    return found, wanted.offset, length


def _in_pieces(values: Iterable[bytes | None]) -> Iterator[list[bytes | None]]:
    piece: list[bytes | None] = []
    size = 0
    for value in values:
        piece.append(value)
        size += len(value or b"")
        if size >= ipc.PIECE_BYTES:
            yield piece
            piece, size = [], 0
    yield piece


routes = [table_route("fetch_blobs", fetch_blobs), table_route("fetch_blob_ranges", fetch_blob_ranges)]
