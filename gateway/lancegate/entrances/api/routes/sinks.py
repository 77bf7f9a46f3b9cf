from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.paging import Page, page_of_rows
from lancegate.entrances.api.parsing import Body, Shown, names
from lancegate.entrances.api.views import PageQuery, View, etag, listing
from lancegate.records import row_states
from lancegate.records.sinks.models import Edge, Mode, Sink
from lancegate.services.transfers.sinks import client, managing

BROKERS = "Addresses as host:port."


class SinkChange(Body):
    brokers = names(help_text=BROKERS)
    client = serializers.DictField(
        child=serializers.CharField(trim_whitespace=False),
        required=False,
        help_text=f"Any of {', '.join(client.SETTINGS)}. A secret given as {client.HIDDEN} stays as it was.",
    )
    dead_letter_table = serializers.CharField(required=False, help_text="Made if it is not there.")
    mode = serializers.ChoiceField(
        Mode.values, required=False, help_text="With upsert, a record replaces the row with its primary key."
    )
    commit_rows = serializers.IntegerField(required=False)
    commit_seconds = serializers.FloatField(required=False)
    ignore_unknown_fields = serializers.BooleanField(required=False)
    skip_tombstones = serializers.BooleanField(required=False)
    skip_lost_offsets = serializers.BooleanField(required=False)


class NewSink(SinkChange):
    name = serializers.CharField()
    brokers = serializers.ListField(child=serializers.CharField(), help_text=BROKERS)
    topic = serializers.CharField()
    table = serializers.CharField()
    start_from = serializers.ChoiceField(Edge.values, required=False)
    enabled = serializers.BooleanField(required=False, help_text="Whether it starts at once. The default is true.")


class SinkMove(Body):
    to = serializers.RegexField(f"^({'|'.join(Edge.values)})$", required=False, help_text="earliest or latest.")
    offsets = serializers.DictField(
        child=serializers.IntegerField(), required=False, help_text="The next offset to read, by partition."
    )


class SinkPartition(Shown):
    partition = serializers.IntegerField()
    offset = serializers.IntegerField(allow_null=True, help_text="Everything before it is committed.")
    end_offset = serializers.IntegerField(allow_null=True, help_text="As the sink last saw it.")
    lag = serializers.IntegerField(allow_null=True)


class SinkShown(Shown):
    name = serializers.CharField()
    brokers = names()
    topic = serializers.CharField()
    client = serializers.DictField(child=serializers.CharField())
    table = serializers.CharField()
    dead_letter_table = serializers.CharField()
    start_from = serializers.CharField()
    mode = serializers.CharField()
    commit_rows = serializers.IntegerField()
    commit_seconds = serializers.FloatField()
    ignore_unknown_fields = serializers.BooleanField()
    skip_tombstones = serializers.BooleanField()
    skip_lost_offsets = serializers.BooleanField()
    enabled = serializers.BooleanField()
    user = serializers.CharField(help_text="Who last saved or started it, and whom it acts as.")
    created_at = serializers.DateTimeField()
    state = serializers.CharField(help_text="starting, running, failing, stopping or stopped.")
    error = serializers.CharField(allow_null=True)
    error_since = serializers.DateTimeField(allow_null=True)
    rows = serializers.IntegerField()
    dead_letters = serializers.IntegerField()
    committed_at = serializers.DateTimeField(allow_null=True)
    lag = serializers.IntegerField(allow_null=True)
    partitions = SinkPartition(many=True)


def _facts(status: managing.Status) -> dict[str, Any]:
    return vars(status.sink) | vars(status) | {"state": status.sink.state, "error": status.sink.error or None}


def _reply(sink: Sink, status: int = 200) -> Response:
    return Response(SinkShown(_facts(managing.status(sink))).data, status, headers=etag(row_states.state_of(sink)))


class Sinks(View):
    @extend_schema(operation_id="sinks_list", parameters=[PageQuery], responses=listing(SinkShown))
    def get(self, request: Request) -> Response:
        found = page_of_rows(managing.list_sinks(self.caller), **self.query(PageQuery))
        return self.page(SinkShown, Page(list(map(_facts, managing.statuses(found.items))), found.next_after))

    @extend_schema(request=NewSink, responses={201: SinkShown})
    def post(self, request: Request) -> Response:
        """Read a Kafka topic of JSON or Avro records into a table."""
        return _reply(managing.create_sink(self.caller, **self.body(NewSink)), 201)


class OneSink(View):
    guard = "sink"

    @extend_schema(responses=SinkShown)
    def get(self, request: Request, name: str) -> Response:
        return _reply(managing.get_sink(self.caller, name))

    @extend_schema(request=SinkChange, responses=SinkShown)
    def patch(self, request: Request, name: str) -> Response:
        return _reply(managing.change_sink(self.caller, name, **self.body(SinkChange)))

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Its offsets go with it. Its tables stay."""
        managing.delete_sink(self.caller, name)
        return Response(status=204)


class StartSink(View):
    @extend_schema(request=None, responses=SinkShown)
    def post(self, request: Request, name: str) -> Response:
        return _reply(managing.start_sink(self.caller, name))


class StopSink(View):
    @extend_schema(request=None, responses=SinkShown)
    def post(self, request: Request, name: str) -> Response:
        """Commit what the sink has read, and stop. If that takes long, the reply's state is still `stopping`."""
        return _reply(managing.stop_sink(self.caller, name))


class SinkOffsets(View):
    @extend_schema(request=SinkMove, responses=SinkShown)
    def post(self, request: Request, name: str) -> Response:
        """Set where a stopped sink goes on. Records that it reads again are inserted again."""
        return _reply(managing.move_sink(self.caller, name, **self.body(SinkMove)))


urlpatterns = [
    path("sinks", Sinks.as_view()),
    path("sinks/<str:name>", OneSink.as_view()),
    path("sinks/<str:name>/start", StartSink.as_view()),
    path("sinks/<str:name>/stop", StopSink.as_view()),
    path("sinks/<str:name>/offsets", SinkOffsets.as_view()),
]
