from uuid import UUID

from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.names import NamespaceRef, TableRef
from lancegate.door.catalogs import undrop
from lancegate.entrances.api.parsing import Body, Shown, Values, names
from lancegate.entrances.api.routes.changes import NameShown
from lancegate.entrances.api.views import View, WithinQuery, operation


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


class Trash(View, path="trash"):
    @operation(query=WithinQuery, reply=TrashShown, operation_id="trash_list")
    def get(self, query: Values) -> Response:
        """List the dropped tables that you may drop, newest first."""
        found = undrop.contents(self.caller, query.pop("within", None), **query)
        return Response(self.page(DroppedTableShown, found.page) | {"size": found.size})


class OneDropped(View, path="trash/<uuid:table_id>"):
    @operation(reply=DroppedTableShown)
    def get(self, table_id: UUID) -> object:
        return undrop.describe(self.caller, table_id)

    @operation()
    def delete(self, table_id: UUID) -> None:
        """Delete the table's files now."""
        undrop.purge_table(self.caller, table_id)


class UndropTable(View, path="trash/<uuid:table_id>/undrop"):
    @operation(body=Undrop, reply=NameShown)
    def post(self, table_id: UUID, body: Values) -> object:
        """Bring the table back, with its id, history and rules."""
        name = body.get("name")
        return {"name": str(undrop.undrop_table(self.caller, table_id, TableRef.parse(name) if name else None))}


class UndropNamespace(View, path="namespaces/<str:name>/undrop"):
    @operation(reply=UndroppedShown)
    def post(self, name: str) -> object:
        """Bring back the tables that the namespace's latest cascade took."""
        return {"tables": list(map(str, undrop.undrop_namespace(self.caller, NamespaceRef.parse(name))))}
