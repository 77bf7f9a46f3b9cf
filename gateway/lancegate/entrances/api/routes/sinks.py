from typing import Any

from rest_framework import serializers

from lancegate.core.paging import Page, page_of_rows
from lancegate.entrances.api.parsing import Body, Shown, Values, names
from lancegate.entrances.api.views import PageQuery, View, operation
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


class _SinkView(View):
    def shown(self, sink: Sink) -> object:
        return self.tagged(_facts(managing.status(sink)), row_states.state_of(sink))


class Sinks(_SinkView, path="sinks"):
    @operation(query=PageQuery, items=SinkShown, operation_id="sinks_list")
    def get(self, query: Values) -> object:
        found = page_of_rows(managing.list_sinks(self.caller), **query)
        return Page(list(map(_facts, managing.statuses(found.items))), found.next_after)

    @operation(body=NewSink, reply=SinkShown, status=201)
    def post(self, body: Values) -> object:
        """Read a Kafka topic of JSON or Avro records into a table."""
        return self.shown(managing.create_sink(self.caller, **body))


class OneSink(_SinkView, path="sinks/<str:name>"):
    guard = "sink"

    @operation(reply=SinkShown)
    def get(self, name: str) -> object:
        return self.shown(managing.get_sink(self.caller, name))

    @operation(body=SinkChange, reply=SinkShown)
    def patch(self, name: str, body: Values) -> object:
        return self.shown(managing.change_sink(self.caller, name, **body))

    @operation()
    def delete(self, name: str) -> None:
        """Its offsets go with it. Its tables stay."""
        managing.delete_sink(self.caller, name)


class StartSink(_SinkView, path="sinks/<str:name>/start"):
    @operation(reply=SinkShown)
    def post(self, name: str) -> object:
        return self.shown(managing.start_sink(self.caller, name))


class StopSink(_SinkView, path="sinks/<str:name>/stop"):
    @operation(reply=SinkShown)
    def post(self, name: str) -> object:
        """Commit what the sink has read, and stop. If that takes long, the reply's state is still `stopping`."""
        return self.shown(managing.stop_sink(self.caller, name))


class SinkOffsets(_SinkView, path="sinks/<str:name>/offsets"):
    @operation(body=SinkMove, reply=SinkShown)
    def post(self, name: str, body: Values) -> object:
        """Set where a stopped sink goes on. Records that it reads again are inserted again."""
        return self.shown(managing.move_sink(self.caller, name, **body))
