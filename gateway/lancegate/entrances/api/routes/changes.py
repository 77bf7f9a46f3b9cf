"""Namespaces, tables, columns and rows are made, changed and removed here, on the paths that read them."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.arrow.type_names import parse_field
from lancegate.core.errors import InvalidInput
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import clones, lifecycle, listings, namespaces
from lancegate.door.writes import columns
from lancegate.entrances.api.parsing import Body, Query, Shown, exact_text, names
from lancegate.entrances.api.routes import tables
from lancegate.entrances.api.views import AtQuery, BranchQuery, View, etag, point_in_history
from lancegate.services.writes import rows, schemas

_TYPE_HELP = "Such as int64, string, blob, list<string> or vector<float32, 128>."


class DropTableQuery(Query):
    purge = serializers.BooleanField(default=False, help_text="Delete its files at once.")


class NewName(Body):
    name = serializers.CharField(help_text="A full dotted name.")


class NewNamespace(NewName):
    properties = serializers.DictField(child=exact_text(allow_blank=True), required=False)


class DropNamespaceQuery(Query):
    cascade = serializers.BooleanField(default=False, help_text="Drop what it holds too.")


class DeclaredColumn(Body):
    name = exact_text()
    type = serializers.CharField(help_text=_TYPE_HELP)
    nullable = serializers.BooleanField(default=True)


class NewTable(NewName):
    columns = DeclaredColumn(many=True)
    primary_key = names()
    stable_row_ids = serializers.BooleanField(required=False, help_text="The default is the catalog's setting.")


class NewClone(NewName, AtQuery):
    shallow = serializers.BooleanField(default=True, help_text="Go on reading the source's files instead of copying.")


class NewColumn(Body):
    name = exact_text()
    type = serializers.CharField(required=False, help_text=f"For a column of nulls. {_TYPE_HELP}")
    expression = serializers.CharField(required=False, help_text="SQL that fills the column, instead of a type.")


class ColumnChange(Body):
    name = exact_text(required=False)
    type = serializers.CharField(required=False, help_text=_TYPE_HELP)
    nullable = serializers.BooleanField(required=False)


class CommentChange(Body):
    comment = exact_text(allow_null=True, allow_blank=True, help_text="Null removes it.")
    column = exact_text(required=False, help_text="Without one, the comment is the table's.")


class NewRows(Body):
    rows = serializers.ListField(child=serializers.DictField(), allow_empty=False, help_text="As they are read.")


class RowsChange(Body):
    filter = serializers.CharField(help_text="In Lance's filter syntax. `true` is every row.")
    values = serializers.DictField(required=False, help_text="The new value of each column.")
    expressions = serializers.DictField(child=serializers.CharField(), required=False, help_text="Or SQL for it.")


class DeleteRowsQuery(BranchQuery):
    filter = serializers.CharField(help_text="In Lance's filter syntax. `true` is every row.")


class NameShown(Shown):
    name = serializers.CharField()


class CommitShown(Shown):
    version = serializers.IntegerField()


class WrittenShown(CommitShown):
    inserted = serializers.IntegerField()
    updated = serializers.IntegerField()
    deleted = serializers.IntegerField()


class Namespaces(tables.Namespaces):
    @extend_schema(request=NewNamespace, responses={201: NameShown})
    def post(self, request: Request) -> Response:
        body = self.body(NewNamespace)
        ref = _namespace(body["name"])
        namespaces.create_namespace(self.caller, ref, properties=body.get("properties"))
        return Response({"name": str(ref)}, 201)


def _namespace(name: str) -> NamespaceRef:
    if not (ref := NamespaceRef.parse(name)).path:
        raise InvalidInput(f"Give the namespace's full name, such as lance.{name}.", field="name")
    return ref


class OneNamespace(View):
    guard = "namespace"

    @extend_schema(responses=NameShown)
    def get(self, request: Request, name: str) -> Response:
        """Its ETag stands for all that the namespace holds."""
        listings.namespace_properties(self.caller, ref := _namespace(name))
        return Response({"name": str(ref)}, headers=etag(namespaces.state(self.caller, ref)))

    @extend_schema(request=NewName, responses=NameShown)
    def patch(self, request: Request, name: str) -> Response:
        """Rename the namespace, and so everything in it."""
        target = _namespace(self.body(NewName)["name"])
        namespaces.rename_namespace(self.caller, _namespace(name), target)
        return Response({"name": str(target)})

    @extend_schema(parameters=[DropNamespaceQuery], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        namespaces.drop_namespace(self.caller, _namespace(name), **self.query(DropNamespaceQuery))
        return Response(status=204)


class Tables(tables.Tables):
    @extend_schema(request=NewTable, responses={201: NameShown})
    def post(self, request: Request) -> Response:
        """Create an empty table."""
        body = self.body(NewTable)
        ref = TableRef.parse(body["name"])
        fields = [parse_field(each["name"], each["type"], each["nullable"]) for each in body["columns"]]
        key, stable_row_ids = body.get("primary_key", []), body.get("stable_row_ids")
        schemas.create_empty_table(self.caller, ref, fields, key, stable_row_ids=stable_row_ids)
        return Response({"name": str(ref)}, 201)


class OneTable(tables.OneTable):
    guard = "version"

    @extend_schema(request=NewName, responses=NameShown)
    def patch(self, request: Request, name: str) -> Response:
        """Rename the table. The policy statements that name it exactly go with it."""
        ref = TableRef.parse(name)
        lifecycle.rename_table(self.caller, ref, target := ref.renamed(self.body(NewName)["name"]))
        return Response({"name": str(target)})

    @extend_schema(parameters=[DropTableQuery], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Move the table to the trash."""
        lifecycle.drop_table(self.caller, TableRef.parse(name), **self.query(DropTableQuery))
        return Response(status=204)


class Clones(View):
    @extend_schema(request=NewClone, responses={201: NameShown})
    def post(self, request: Request, name: str) -> Response:
        body = self.body(NewClone)
        target = TableRef.parse(body["name"])
        clones.clone_table(self.caller, TableRef.parse(name), target, point_in_history(body), shallow=body["shallow"])
        return Response({"name": str(target)}, 201)


def _head(view: View) -> At:
    return point_in_history(view.query(BranchQuery))


def _open_to_alter(view: View, name: str, detail: str) -> OpenTable:
    return columns.open_to_alter(view.caller, TableRef.parse(name), _head(view), detail)


class Columns(View):
    guard = "version"

    @extend_schema(parameters=[BranchQuery], request=NewColumn, responses={201: CommitShown})
    def post(self, request: Request, name: str) -> Response:
        table, body = _open_to_alter(self, name, "add columns"), self.body(NewColumn)
        return Response({"version": schemas.add_column(table, **body)}, 201)


class OneColumn(View):
    guard = "version"

    @extend_schema(parameters=[BranchQuery], request=ColumnChange, responses=CommitShown)
    def patch(self, request: Request, name: str, column: str) -> Response:
        """Rename or cast the column, or change whether it may be null. Masks follow a rename."""
        table, body = _open_to_alter(self, name, "alter columns"), self.body(ColumnChange)
        data_type = parse_field(column, body["type"]).type if "type" in body else None
        alteration = columns.Alteration(column, body.get("name"), data_type, body.get("nullable"))
        return Response({"version": columns.alter(table, [alteration])})

    @extend_schema(parameters=[BranchQuery], responses={204: None})
    def delete(self, request: Request, name: str, column: str) -> Response:
        columns.drop(_open_to_alter(self, name, "drop columns"), [column])
        return Response(status=204)


class Comment(View):
    @extend_schema(parameters=[BranchQuery], request=CommentChange, responses=CommitShown)
    def put(self, request: Request, name: str) -> Response:
        """Set the comment of the table, or of one column."""
        table, body = _open_to_alter(self, name, "comment"), self.body(CommentChange)
        return Response({"version": columns.set_comment(table, body.get("column"), body["comment"])})


class PrimaryKey(View):
    guard = "version"

    @extend_schema(parameters=[BranchQuery], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Let rows repeat the key from now on. Its columns stay."""
        columns.drop_primary_key(_open_to_alter(self, name, "drop the primary key"))
        return Response(status=204)


class Rows(tables.Rows):
    guard = "version"

    @extend_schema(parameters=[BranchQuery], request=NewRows, responses={201: WrittenShown})
    def post(self, request: Request, name: str) -> Response:
        """Insert rows, in one commit."""
        written = rows.insert(self.caller, TableRef.parse(name), _head(self), self.body(NewRows)["rows"])
        return Response(WrittenShown(written).data, 201)

    @extend_schema(parameters=[BranchQuery], request=RowsChange, responses=WrittenShown)
    def patch(self, request: Request, name: str) -> Response:
        """Update the rows that pass the filter."""
        ref, body = TableRef.parse(name), self.body(RowsChange)
        written = rows.update(self.caller, ref, _head(self), body.pop("filter"), **body)
        return Response(WrittenShown(written).data)

    @extend_schema(parameters=[DeleteRowsQuery], responses={200: WrittenShown})
    def delete(self, request: Request, name: str) -> Response:
        """Delete the rows that pass the filter."""
        written = rows.delete(self.caller, TableRef.parse(name), _head(self), self.query(DeleteRowsQuery)["filter"])
        return Response(WrittenShown(written).data)


urlpatterns = [
    path("namespaces", Namespaces.as_view()),
    path("namespaces/<str:name>", OneNamespace.as_view()),
    path("tables", Tables.as_view()),
    path("tables/<str:name>", OneTable.as_view()),
    path("tables/<str:name>/clones", Clones.as_view()),
    path("tables/<str:name>/columns", Columns.as_view()),
    path("tables/<str:name>/columns/<path:column>", OneColumn.as_view()),
    path("tables/<str:name>/comment", Comment.as_view()),
    path("tables/<str:name>/primary-key", PrimaryKey.as_view()),
    path("tables/<str:name>/rows", Rows.as_view()),
]
