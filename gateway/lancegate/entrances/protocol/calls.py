"""One authenticated request, with whatever differs between the dialects already read."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import IO

import pyarrow as pa
from django.http import HttpRequest

from lancegate.core.arrow import ipc
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json, read_json_body
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import reopening
from lancegate.entrances.protocol import ids
from lancegate.entrances.protocol.arguments import Arguments, QueryArguments


def is_lancedb(request: HttpRequest) -> bool:
    """Whether the client is LanceDB, by a final slash or its user agent.

    LanceDB adds the slash on every route whose reply differs between the dialects. On the others, only errors differ.
    """
    return request.path.endswith("/") or request.META.get("HTTP_USER_AGENT", "").lower().startswith("lancedb")


class Call:
    def __init__(self, request: HttpRequest, caller: Caller, path: Mapping[str, str], takes_arrow: bool) -> None:
        self.request = request
        self.caller = caller
        self.path = path  # the route's variable parts, decoded
        self.is_lancedb = is_lancedb(request)
        self.has_arrow_body = takes_arrow or (request.content_type or "").startswith(ipc.MEDIA_TYPES)
        self._arrived = time.monotonic()

    def header(self, name: str) -> str | None:
        value: str | None = self.request.META.get("HTTP_" + name.upper().replace("-", "_"))
        return value

    @cached_property
    def query(self) -> Arguments:
        return QueryArguments(self.request.META["QUERY_STRING"].encode("latin-1").decode(errors="replace"))

    @cached_property
    def body(self) -> Arguments:
        """The JSON body. It is empty if there is none, or if the body is Arrow."""
        if self.has_arrow_body:
            return Arguments({})
        self.file.seek(0)
        data = read_json_body(self.file)
        value = parse_json(data) if data.strip() else None
        return Arguments({} if value is None else value)

    def either(self, name: str) -> Arguments:
        """The body if it has this argument, or else the query string: ``call.either("mode").text("mode")``."""
        return self.body if name in self.body else self.query

    @property
    def file(self) -> IO[bytes]:
        """The body, which the front has received whole. It can seek."""
        file: IO[bytes] = self.request.META["wsgi.input"]
        return file

    def rows(self) -> pa.RecordBatchReader:
        """The Arrow body, from its start each time. Reading it raises InvalidInput at a broken batch."""
        return ipc.read_stream(self.file)

    @cached_property
    def database(self) -> tuple[str, ...]:
        return ids.database_parts(self.header("x-lancedb-database"), self.header("x-lancedb-database-prefix"))

    @property
    def delimiter(self) -> str:
        return self.query.text("delimiter") or ids.DELIMITER

    @cached_property
    def id(self) -> list[str]:
        """The parts of the id in the path, as they were sent."""
        parts = ids.split_id(self.path["id"], self.delimiter)
        repeated = self.body.values.get("id")
        if isinstance(repeated, list) and repeated and repeated != parts:
            raise InvalidInput(f"The id in the body is not the one in the path. No part may hold {self.delimiter}.")
        return parts

    @cached_property
    def table(self) -> TableRef:
        return self.table_named(self.id)

    @cached_property
    def namespace(self) -> NamespaceRef | None:
        """The namespace that the id names. None is the server itself, and an empty path is a catalog."""
        return self.namespace_named(self.id)

    def table_named(self, parts: Sequence[str]) -> TableRef:
        return ids.table_named(self.database, parts)

    def namespace_named(self, parts: Sequence[str]) -> NamespaceRef | None:
        return ids.namespace_named((*self.database, *parts))

    @property
    def branch(self) -> str | None:
        return self.head.branch

    @property
    def head(self) -> At:
        """The latest version of the branch that the request names: where a write goes."""
        return At(branch=self.either("branch").text("branch") or None)

    @property
    def at(self) -> At:
        """The version and branch that the request names: what a read sees."""
        return At(self.either("version").integer("version"), None, self.branch)

    @cached_property
    def deadline(self) -> float | None:
        """When the client's time budget ends, on the clock of ``time.monotonic``."""
        budget = self.header("x-request-timeout-ms")
        if budget is None:
            return None
        if not (budget.isascii() and budget.isdigit() and len(budget) <= 20):
            raise InvalidInput("x-request-timeout-ms must be a whole number.")
        return self._arrived + min(int(budget) / 1000, 86_400)

    def open_to_read(self, detail: str) -> OpenTable:
        return reopening.open_to_read(self.caller, self.table, self.at, detail)
