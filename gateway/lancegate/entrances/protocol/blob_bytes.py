"""The ranged reads of LanceDB's blob files. They take the blob gateway's thin route, in front of Django."""

import functools

from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.blobs.finding import BlobColumn
from lancegate.door.reads.scanning import ROW_ID
from lancegate.entrances.blobs import replies, route
from lancegate.entrances.blobs.asgi import Header, Receive, Scope, Send
from lancegate.entrances.blobs.queries import BlobQuery, parameters, point_in_history
from lancegate.entrances.protocol import ids, routing
from lancegate.entrances.protocol.replies import PROTOCOL_LEVEL, SNAPSHOT_HEADER, version_headers
from lancegate.records.catalog import registry
from lancegate.services.blobs.blob_links import ColumnAddress

PATH = "/v1/table/{id}/blob/{column}/{row_id}/bytes"

_PATTERN = routing.path_pattern(PATH)
_HEADERS = [*replies.SAFETY_HEADERS, *((name.encode(), value.encode()) for name, value in PROTOCOL_LEVEL.items())]


class _InDefaultNamespace(ColumnAddress):
    """An address in the default namespace. Finding that takes a query, so it is done on opening, off the event loop."""

    def open(self, caller: Caller) -> BlobColumn:
        table = registry.table_in(NamespaceRef(self.table.catalog), self.table.name)
        return BlobColumn(caller, table, self.at, self.column, self.key_column)


def matches(scope: Scope) -> bool:
    return _PATTERN.fullmatch(scope["raw_path"].decode("latin-1")) is not None


async def blob_route(scope: Scope, receive: Receive, send: Send) -> None:
    def parse(headers: route.Headers) -> BlobQuery:
        database = headers.get(b"x-lancedb-database", b""), headers.get(b"x-lancedb-database-prefix", b"")
        return _parse(scope["raw_path"], scope["query_string"], *database)

    await route.serve(scope, receive, send, parse, _HEADERS, _version_headers)


@functools.lru_cache(maxsize=1024)
def _parse(raw_path: bytes, query_string: bytes, database: bytes, prefix: bytes) -> BlobQuery:
    match = _PATTERN.fullmatch(raw_path.decode("latin-1"))
    assert match is not None
    path, query = routing.path_values(match), parameters(query_string)
    if query.get("row_is_address") == "true":
        raise InvalidInput("A blob is named by its row's id here, not by its address.")
    outer = ids.database_parts(database.decode("latin-1"), prefix.decode("latin-1"))
    place, name = ids.place_and_name(outer, ids.split_id(path["id"], query.get("delimiter") or ids.DELIMITER))
    table, address = TableRef(place.catalog, place.path, name), ColumnAddress if place.path else _InDefaultNamespace
    return BlobQuery(address(table, path["column"], ROW_ID, point_in_history(query)), path["row_id"])


def _version_headers(table: OpenTable, headers: route.Headers) -> list[Header]:
    expected = headers.get(SNAPSHOT_HEADER.encode(), b"").decode("latin-1") or None
    return [(name.encode(), value.encode()) for name, value in version_headers(table, expected).items()]
