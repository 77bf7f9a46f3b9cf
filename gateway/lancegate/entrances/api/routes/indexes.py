from rest_framework import serializers

from lancegate.core.names import TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.upkeep import indexes
from lancegate.entrances.api.parsing import Shown, Values, names
from lancegate.entrances.api.views import AtQuery, BranchQuery, View, operation, point_in_history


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
    def inspected(self, name: str, query: Values) -> OpenTable:
        return indexes.open_to_inspect(self.caller, TableRef.parse(name), point_in_history(query), detail="indexes")


class Indexes(_OfTable, path="tables/<str:name>/indexes"):
    @operation(query=AtQuery, items=IndexShown, operation_id="indexes_list")
    def get(self, name: str, query: Values) -> object:
        """List a table's indexes. To build or refresh one, queue a job of kind `index` or `refresh_indexes`."""
        return indexes.list_indexes(self.inspected(name, query))


class OneIndex(_OfTable, path="tables/<str:name>/indexes/<str:index>"):
    guard = "index"

    @operation(query=AtQuery, reply=IndexShown)
    def get(self, name: str, index: str, query: Values) -> object:
        found = indexes.get_index(table := self.inspected(name, query), index)
        return self.tagged(found, indexes.state(table, found))

    @operation(query=AtQuery, parameters=[BranchQuery])
    def delete(self, name: str, index: str, query: Values) -> None:
        indexes.drop(self.caller, TableRef.parse(name), point_in_history(query), index)


class Prewarm(_OfTable, path="tables/<str:name>/indexes/<str:index>/prewarm"):
    @operation(query=AtQuery)
    def post(self, name: str, index: str, query: Values) -> None:
        """Load an index into the cache of the process that answers."""
        indexes.prewarm(self.inspected(name, query), index)
