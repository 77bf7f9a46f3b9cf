import pyarrow as pa
from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.arrow.cells import json_rows
from lancegate.core.arrow.columns import is_binary, primary_key
from lancegate.core.arrow.comments import comment_of
from lancegate.core.arrow.schemas import describe_fields
from lancegate.core.names import NamespaceRef
from lancegate.door.access import metadata
from lancegate.door.catalogs import listings
from lancegate.door.people import tagging
from lancegate.door.reads import scanning
from lancegate.door.writes import table_states
from lancegate.entrances.api.parsing import Query, Shown, Values, names
from lancegate.entrances.api.views import AtQuery, PageQuery, View, operation, point_in_history


class PlaceQuery(Query):
    catalog = serializers.CharField(required=False)
    namespace = serializers.CharField(required=False, help_text="A full dotted name, such as lance.public.")


class TablesQuery(PlaceQuery, PageQuery):
    search = serializers.CharField(default="", help_text="Text that the full name must contain.")


class CountQuery(AtQuery):
    filter = serializers.CharField(required=False, help_text="In Lance's filter syntax.")


class RowsQuery(CountQuery):
    column = names(help_text="Repeat it for each column. The default is all but plain binary ones.")
    sort = serializers.CharField(required=False)
    descending = serializers.BooleanField(default=False)
    offset = serializers.IntegerField(min_value=0, max_value=2**62, default=0)
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)


class NamespaceShown(Shown):
    name = serializers.CharField(source="*")


class TableListed(Shown):
    name = serializers.CharField(source="ref")
    id = serializers.UUIDField()
    version = serializers.IntegerField(source="summary.version", allow_null=True)
    rows = serializers.IntegerField(source="summary.rows", allow_null=True)
    size = serializers.IntegerField(source="summary.size", allow_null=True)
    written_at = serializers.DateTimeField(source="summary.written_at", allow_null=True)
    error = serializers.CharField(source="problem", allow_null=True, help_text="Why the table cannot be read.")


class ColumnShown(Shown):
    name = serializers.CharField(source="dotted_name")
    type = serializers.CharField()
    nullable = serializers.BooleanField()
    mask = serializers.CharField(allow_null=True)
    tags = names()
    comment = serializers.CharField(allow_null=True)
    metadata = serializers.DictField(child=serializers.CharField())


class TableShown(Shown):
    name = serializers.CharField()
    id = serializers.UUIDField()
    version = serializers.IntegerField()
    branch = serializers.CharField(allow_null=True)
    written_at = serializers.DateTimeField()
    rows = serializers.IntegerField(help_text="The rows that you may see.")
    size = serializers.IntegerField(allow_null=True)
    comment = serializers.CharField(allow_null=True)
    filtered = serializers.BooleanField()
    primary_key = names()
    columns = ColumnShown(many=True)


class RowsShown(Shown):
    version = serializers.IntegerField()
    results = serializers.ListField(child=serializers.DictField())
    next = serializers.URLField(allow_null=True)


class CountShown(Shown):
    version = serializers.IntegerField()
    count = serializers.IntegerField()


def _within(query: Values) -> NamespaceRef | None:
    catalog, namespace = query.pop("catalog", None), query.pop("namespace", None)
    if namespace:
        return NamespaceRef.parse(namespace)
    return NamespaceRef(catalog) if catalog else None


# The views that name no path are routed by ``changes``, which adds the methods that write.
class Namespaces(View):
    @operation(query=PlaceQuery, items=NamespaceShown, operation_id="namespaces_list")
    def get(self, query: Values) -> object:
        """List the namespaces that you may use, at any depth."""
        return listings.list_namespaces(self.caller, _within(query), recursive=True)


class Tables(View):
    @operation(query=TablesQuery, items=TableListed, operation_id="tables_list")
    def get(self, query: Values) -> object:
        """List the tables that you may use. Totals are null where a row filter applies to you."""
        within = _within(query)
        return listings.list_tables(self.caller, within, **query)


class OneTable(View):
    @operation(query=AtQuery, reply=TableShown)
    def get(self, name: str, query: Values) -> object:
        table = self.open(name, "describe", point_in_history(query))
        described = {
            **vars(metadata.summary(table)),
            "name": table.ref,
            "id": table.id,
            "branch": table.branch,
            "rows": scanning.count(table),
            "comment": comment_of(table.schema),
            "filtered": table.is_filtered,
            "primary_key": primary_key(table.schema),
            "columns": describe_fields(table.schema, table.masks, tagging.tags_in(table)),
        }
        return self.tagged(described, table_states.version(table))


class Rows(View):
    @operation(query=RowsQuery, reply=RowsShown)
    def get(self, name: str, query: Values) -> object:
        """Read a page of rows. `next` stays on the same version. A blob column gives descriptors."""
        table = self.open(name, "scan", point_in_history(query))
        rows: pa.Table = scanning.scan(
            table,
            columns=query.get("column") or [field.name for field in table.schema if not is_binary(field.type)],
            where=query.get("filter"),
            order=[scanning.Order(query["sort"], not query["descending"])] if "sort" in query else [],
            offset=query["offset"],
            limit=query["limit"] + 1,
        ).read_all()
        following = None
        if len(rows) > query["limit"]:
            parameters = self.request.query_params.copy()
            parameters["offset"] = query["offset"] + query["limit"]
            if "tag" not in query and table.reads_history and not table.has_write_spec:
                parameters["version"] = str(table.version)
            following = self.request.build_absolute_uri(f"?{parameters.urlencode()}")
        shown = {"version": table.version, "results": json_rows(rows[: query["limit"]]), "next": following}
        return self.tagged(Response(shown), table_states.version(table))


class Count(View, path="tables/<str:name>/count"):
    @operation(query=CountQuery, reply=CountShown)
    def get(self, name: str, query: Values) -> object:
        table = self.open(name, "count", point_in_history(query))
        return {"version": table.version, "count": scanning.count(table, query.get("filter"))}
