from functools import partial

from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers

from lancegate.core.arrow import ipc
from lancegate.core.media_types import ARROW_STREAM
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, split_name
from lancegate.entrances.api.parsing import Query, Shown, Values, exact_text, names
from lancegate.entrances.api.views import View, operation
from lancegate.services.sql import ingest, sessions


class IngestQuery(Query):
    mode = serializers.ChoiceField([each.value for each in ingest.Mode], default=ingest.Mode.CREATE_APPEND.value)
    on = names(help_text="For an upsert: repeat it for each column to match on. The default is the primary key.")
    catalog = serializers.CharField(default=DEFAULT_CATALOG, help_text="Where a short name is looked up.")
    session = exact_text(required=False, help_text="A SQL session, whose `USE` and staging branch then count.")


class IngestedShown(Shown):
    table = serializers.CharField()
    branch = serializers.CharField(allow_null=True)
    version = serializers.IntegerField()
    rows = serializers.IntegerField()


class Ingest(View, path="tables/<str:name>/ingest"):
    @operation(query=IngestQuery, reply=IngestedShown, request={ARROW_STREAM: OpenApiTypes.BINARY})
    def post(self, name: str, query: Values) -> object:
        """Write the body, an Arrow stream, in one commit."""
        session, source = query.get("session"), partial(ipc.read_stream, self.request.META["wsgi.input"])
        place = sessions.place_of(self.caller, session, NamespaceRef(query["catalog"]))
        ref = sessions.table_named(self.caller, place, split_name(name))
        return ingest.ingest(
            self.caller, ref, source, ingest.Mode(query["mode"]), session=session, on=query.get("on", ())
        )
