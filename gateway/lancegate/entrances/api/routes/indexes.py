from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.names import TableRef
from lancegate.core.paging import Page
from lancegate.door.access.tables import OpenTable
from lancegate.door.upkeep import indexes
from lancegate.entrances.api.parsing import Shown, names
from lancegate.entrances.api.views import AtQuery, BranchQuery, View, etag, listing, point_in_history


class IndexShown(Shown):
    name = serializers.CharField()
    type = serializers.CharField()
    columns = names()
    uuid = serializers.UUIDField()
    created_at = serializers.DateTimeField(allow_null=True)
    metric = serializers.CharField(allow_null=True)
    details = serializers.DictField(help_text="The tokenizer, or the compression and graph, as Lance describes them.")
    rows_indexed = serializers.IntegerField(allow_null=True, help_text="Null where a row filter applies to you.")
    rows_unindexed = serializers.IntegerField(allow_null=True, help_text="Likewise.")
    segments = serializers.IntegerField(allow_null=True, help_text="Likewise.")
    size = serializers.IntegerField(allow_null=True, help_text="Likewise.")


class _OfTable(View):
    def inspected(self, name: str) -> OpenTable:
        at = point_in_history(self.query(AtQuery))
        return indexes.open_to_inspect(self.caller, TableRef.parse(name), at, detail="indexes")


class Indexes(_OfTable):
    @extend_schema(operation_id="indexes_list", parameters=[AtQuery], responses=listing(IndexShown))
    def get(self, request: Request, name: str) -> Response:
        """List a table's indexes. To build or refresh one, queue a job of kind `index` or `refresh_indexes`."""
        return self.page(IndexShown, Page(indexes.list_indexes(self.inspected(name)), None))


class OneIndex(_OfTable):
    guard = "index"

    @extend_schema(parameters=[AtQuery], responses=IndexShown)
    def get(self, request: Request, name: str, index: str) -> Response:
        found = indexes.get_index(table := self.inspected(name), index)
        return Response(IndexShown(found).data, headers=etag(indexes.state(table, found)))

    @extend_schema(parameters=[BranchQuery], responses={204: None})
    def delete(self, request: Request, name: str, index: str) -> Response:
        indexes.drop(self.caller, TableRef.parse(name), point_in_history(self.query(AtQuery)), index)
        return Response(status=204)


class Prewarm(_OfTable):
    @extend_schema(parameters=[AtQuery], request=None, responses={204: None})
    def post(self, request: Request, name: str, index: str) -> Response:
        """Load an index into the cache of the process that answers."""
        indexes.prewarm(self.inspected(name), index)
        return Response(status=204)


urlpatterns = [
    path("tables/<str:name>/indexes", Indexes.as_view()),
    path("tables/<str:name>/indexes/<str:index>", OneIndex.as_view()),
    path("tables/<str:name>/indexes/<str:index>/prewarm", Prewarm.as_view()),
]
