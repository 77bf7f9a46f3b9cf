from uuid import UUID

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.names import NamespaceRef, TableRef
from lancegate.door.catalogs import undrop
from lancegate.entrances.api.parsing import Body, Shown, names
from lancegate.entrances.api.routes.changes import NameShown
from lancegate.entrances.api.views import PageQuery, View


class TrashQuery(PageQuery):
    within = serializers.CharField(required=False, help_text="A catalog, or a namespace's full dotted name.")


class Undrop(Body):
    name = serializers.CharField(required=False, help_text="A full dotted name. The default is the one that it had.")


class DroppedTableShown(Shown):
    id = serializers.UUIDField(source="pk")
    name = serializers.CharField(source="ref")
    dropped_with = serializers.CharField(allow_null=True, help_text="The namespace whose cascade took it.")
    dropped_by = serializers.CharField()
    dropped_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField()
    size = serializers.IntegerField(allow_null=True, help_text="Of all its files. Null while they are being moved.")


class TrashShown(Shown):
    results = DroppedTableShown(many=True)
    next = serializers.URLField(allow_null=True)
    size = serializers.IntegerField(help_text="Of the tables on all pages.")


class UndroppedShown(Shown):
    tables = names()


class Trash(View):
    @extend_schema(operation_id="trash_list", parameters=[TrashQuery], responses=TrashShown)
    def get(self, request: Request) -> Response:
        """List the dropped tables that you may drop, newest first."""
        query = self.query(TrashQuery)
        within = query.pop("within", None)
        found = undrop.contents(self.caller, NamespaceRef.parse(within) if within else None, **query)
        return Response(self.page(DroppedTableShown, found.page).data | {"size": found.size})


class OneDropped(View):
    @extend_schema(responses=DroppedTableShown)
    def get(self, request: Request, table_id: UUID) -> Response:
        return Response(DroppedTableShown(undrop.describe(self.caller, table_id)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, table_id: UUID) -> Response:
        """Delete the table's files now."""
        undrop.purge_table(self.caller, table_id)
        return Response(status=204)


class UndropTable(View):
    @extend_schema(request=Undrop, responses=NameShown)
    def post(self, request: Request, table_id: UUID) -> Response:
        """Bring the table back, with its id, history and rules."""
        name = self.body(Undrop).get("name")
        return Response(
            {"name": str(undrop.undrop_table(self.caller, table_id, TableRef.parse(name) if name else None))}
        )


class UndropNamespace(View):
    @extend_schema(request=None, responses=UndroppedShown)
    def post(self, request: Request, name: str) -> Response:
        """Bring back the tables that the namespace's latest cascade took."""
        return Response({"tables": list(map(str, undrop.undrop_namespace(self.caller, NamespaceRef.parse(name))))})


urlpatterns = [
    path("trash", Trash.as_view()),
    path("trash/<uuid:table_id>", OneDropped.as_view()),
    path("trash/<uuid:table_id>/undrop", UndropTable.as_view()),
    path("namespaces/<str:name>/undrop", UndropNamespace.as_view()),
]
