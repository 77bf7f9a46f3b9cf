"""What a data loader needs: a version that stays, the ids of its rows, and rows by id."""

from collections.abc import Iterator
from itertools import chain
from typing import Any
from uuid import UUID

from django.conf import settings
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.core.arrow import ipc
from lancegate.core.errors import TooLarge
from lancegate.core.media_types import ARROW_STREAM
from lancegate.core.names import DEFAULT_CATALOG, At, NamespaceRef, split_name
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning, taking
from lancegate.door.upkeep import leases
from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text
from lancegate.entrances.api.views import AtQuery, View, operation, point_in_history
from lancegate.services.blobs import downloads
from lancegate.services.sql import sessions

_ROWS = {(200, ARROW_STREAM): OpenApiTypes.BINARY}


class NewLease(Body, AtQuery):
    catalog = serializers.CharField(default=DEFAULT_CATALOG, help_text="Where a short name is looked up.")
    session = exact_text(required=False, max_length=200, help_text="A SQL session, whose `USE` then counts.")


class LeaseShown(Shown):
    table = serializers.CharField()
    version = serializers.IntegerField()
    branch = serializers.CharField(allow_null=True)
    seconds = serializers.IntegerField(help_text="How long it lasts unless it is renewed.")
    max_rows = serializers.IntegerField(help_text="How many rows one `take` may ask for.")


class WhichRows(Body, AtQuery):
    filter = exact_text(required=False, help_text="In Lance's filter syntax.")


class RowIdList(serializers.ListField):
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, list) and len(data) > (limit := settings.MAX_BATCH_KEYS):
            raise TooLarge(f"At most {limit} rows can be taken at once (LANCEGATE_MAX_BATCH_KEYS).", field="row_ids")
        if isinstance(data, list) and all(type(each) is int and 0 <= each < 2**64 for each in data):
            return data  # DRF's check of an id takes a third as long as finding its blob
        return super().to_internal_value(data)


class RowsToTake(Body, AtQuery):
    row_ids = RowIdList(child=serializers.IntegerField(min_value=0, max_value=2**64 - 1))
    columns = serializers.ListField(child=exact_text(), required=False, allow_empty=False)
    batch_size = serializers.IntegerField(
        required=False, min_value=1, help_text="The most rows in one of the stream's batches. The default goes by size."
    )


class Leases(View, path="tables/<str:name>/leases/<uuid:id>"):
    @operation(body=NewLease, reply=LeaseShown)
    def put(self, name: str, id: UUID, body: Values) -> object:
        """Keep a version from being vacuumed, under an id of your own making. Send it again to renew the lease."""
        place = sessions.place_of(self.caller, body.get("session"), NamespaceRef(body["catalog"]))
        ref = sessions.table_named(self.caller, place, split_name(name))
        table = scanning.drained(open_table(self.caller, ref, Action.SELECT, point_in_history(body), detail="lease"))
        leases.hold(table, id)
        held = {"table": ref, "version": table.version, "branch": table.branch}
        return held | {"seconds": leases.SECONDS, "max_rows": settings.MAX_BATCH_KEYS}

    @operation()
    def delete(self, name: str, id: UUID) -> None:
        leases.release(self.open(name, "lease"), id)


class _Streaming(View):
    content_negotiation_class = AnyAccept
    post_reads = True

    def opened(self, name: str, at: At) -> OpenTable:
        return scanning.drained(self.open(name, "loader", at))

    def answer(self, table: OpenTable, stream: Iterator[bytes]) -> StreamingHttpResponse:
        def pieces() -> Iterator[bytes]:
            with downloads.counted(self.caller.user):
                first = next(stream)
                yield b""
                yield from chain([first], stream)

        next(body := pieces())  # start the stream now, so that an early error still gets an HTTP status
        headers = {
            "Cache-Control": "no-store",
            "X-Table-Version": str(table.version),
            "X-Table-Id": taking.identity(table),
            "X-Rights": taking.rights(table),
        }
        return StreamingHttpResponse(body, content_type=ARROW_STREAM, headers=headers)


class RowIds(_Streaming, path="tables/<str:name>/row-ids"):
    @operation(body=WhichRows, responses=_ROWS)
    def post(self, name: str, body: Values) -> StreamingHttpResponse:
        """The `_rowid` of each row that you may see, as an Arrow stream. They hold for that version only."""
        table = self.opened(name, point_in_history(body))
        rows = scanning.scan(table, columns=[], where=body.get("filter"), with_row_id=True)
        return self.answer(table, ipc.write_pieces(rows, ARROW_STREAM))


class Take(_Streaming, path="tables/<str:name>/take"):
    @operation(body=RowsToTake, responses=_ROWS)
    def post(self, name: str, body: Values) -> StreamingHttpResponse:
        """These rows in this order, as an Arrow stream with blobs as bytes. Those that you cannot see are left out.

        `X-Rights` changes when your row filters or masks do, and `X-Table-Id` when the name means another table.
        """
        table = self.opened(name, point_in_history(body))
        return self.answer(table, taking.take(table, body["row_ids"], body.get("columns"), body.get("batch_size")))
