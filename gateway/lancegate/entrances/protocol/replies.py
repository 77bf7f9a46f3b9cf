"""JSON, Arrow and errors, as each dialect wants them."""

import hashlib
import json
from collections.abc import Iterator, Mapping

import pyarrow as pa
from django.http import HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase

from lancegate.core import errors
from lancegate.core.arrow import ipc
from lancegate.core.arrow.dictionaries import has_dictionaries
from lancegate.core.errors import LancegateError
from lancegate.door.access.tables import OpenTable
from lancegate.entrances.protocol.calls import Call

# The level of the protocol, by which LanceDB decides what it may send. It is not the product's version.
PROTOCOL_LEVEL = {"phalanx-version": "0.6.0"}
SNAPSHOT_HEADER = "x-lancedb-query-snapshot"

# LanceDB picks its exception by a header. The first match counts.
_ERROR_NAMES: list[tuple[type[LancegateError], str | None]] = [
    (errors.TableNotFound, "table_not_found"),
    (errors.TagNotFound, "reference_not_found"),
    (errors.VersionNotFound, "reference_not_found"),
    (errors.BranchNotFound, "reference_not_found"),
    (errors.ColumnNotFound, "column_not_found"),
    (errors.SchemaMismatch, "schema_mismatch"),
    (errors.TableExists, None),  # without the header, the client raises the same error as embedded LanceDB
    (errors.AlreadyExists, "already_exists"),
]


def version_headers(table: OpenTable, expected_snapshot: str | None = None) -> dict[str, str]:
    """Headers that name the version read. LanceDB fetches a result's blobs from it, and checks the snapshot's name."""
    snapshot = hashlib.sha256(f"{table.id} {table.branch or ''} {table.version}".encode()).hexdigest()
    if expected_snapshot not in (None, f"v1:{snapshot}"):
        raise errors.InvalidInput("The table is not the one that the query read. Run the query again.")
    version = str(table.version)
    return {"x-lancedb-version": version, "x-lancedb-query-version": version, SNAPSHOT_HEADER: f"v1:{snapshot}"}


def json_reply(value: object, *, status: int = 200, headers: Mapping[str, str] | None = None) -> HttpResponse:
    return _whole(json.dumps(value).encode(), "application/json", status, headers)


def arrow_reply(
    call: Call, reader: pa.RecordBatchReader, *, headers: Mapping[str, str] | None = None, media_type: str | None = None
) -> HttpResponseBase:
    """A stream if the client accepts one, or else a file. An error in the first piece still gets its status."""
    media_type = media_type or _framing(call, reader.schema)
    pieces = ipc.write_pieces(reader, media_type)
    first = next(pieces)
    if len(first) < ipc.PIECE_BYTES:
        return _whole(first, media_type, 200, headers)

    def all_pieces() -> Iterator[bytes]:
        yield first
        yield from pieces

    return StreamingHttpResponse(all_pieces(), content_type=media_type, headers=headers)


def _framing(call: Call, schema: pa.Schema) -> str:
    """Arrow's stream or file format.

    Every LanceDB reads streams, though older ones do not say so, and a file is a poor fit for dictionaries.
    """
    is_asked_for = ipc.STREAM in (call.header("accept") or "")
    return ipc.STREAM if is_asked_for or (call.is_lancedb and has_dictionaries(schema)) else ipc.FILE


def error_reply(error: LancegateError, *, to_lancedb: bool) -> HttpResponse:
    status, headers = error.status, {}
    if name := next((name for kind, name in _ERROR_NAMES if isinstance(error, kind)), None):
        headers["x-lancedb-error-code"] = name
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    # LanceDB retries every 409, which only helps when another writer won.
    if to_lancedb and status == 409 and not isinstance(error, errors.ConcurrentModification):
        status = 400
    return json_reply(error.body(), status=status, headers=headers)


def _whole(body: bytes, media_type: str, status: int, headers: Mapping[str, str] | None) -> HttpResponse:
    return HttpResponse(body, media_type, status, headers={**(headers or {}), "content-length": str(len(body))})
