"""Namespaces, tables, columns and rows are made, changed and removed here, on the paths that read them."""

from rest_framework import serializers

from lancegate.core.arrow.type_names import parse_field
from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import clones, lifecycle, listings, namespaces
from lancegate.door.writes import columns
from lancegate.entrances.api.parsing import Body, Query, Shown, Values, exact_text, names, validated
from lancegate.entrances.api.routes import tables
from lancegate.entrances.api.views import AtQuery, BranchQuery, View, operation, point_in_history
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


class Namespaces(tables.Namespaces, path="namespaces"):
    @operation(body=NewNamespace, reply=NameShown, status=201)
    def post(self, body: Values) -> object:
        ref = _namespace(body["name"])
        namespaces.create_namespace(self.caller, ref, properties=body.get("properties"))
        return {"name": str(ref)}


def _namespace(name: str) -> NamespaceRef:
    if not (ref := NamespaceRef.parse(name)).path:
        raise InvalidInput(f"Give the namespace's full name, such as lance.{name}.", field="name")
    return ref


class OneNamespace(View, path="namespaces/<str:name>"):
    guard = "namespace"

    @operation(reply=NameShown)
    def get(self, name: str) -> object:
        """Its ETag stands for all that the namespace holds."""
        listings.namespace_properties(self.caller, ref := _namespace(name))
        return self.tagged({"name": str(ref)}, namespaces.state(self.caller, ref))

    @operation(body=NewName, reply=NameShown)
    def patch(self, name: str, body: Values) -> object:
        """Rename the namespace, and so everything in it."""
        target = _namespace(body["name"])
        namespaces.rename_namespace(self.caller, _namespace(name), target)
        return {"name": str(target)}

    @operation(query=DropNamespaceQuery)
    def delete(self, name: str, query: Values) -> None:
        namespaces.drop_namespace(self.caller, _namespace(name), **query)


class Tables(tables.Tables, path="tables"):
    @operation(body=NewTable, reply=NameShown, status=201)
    def post(self, body: Values) -> object:
        """Create an empty table."""
        ref = TableRef.parse(body["name"])
        fields = [parse_field(each["name"], each["type"], each["nullable"]) for each in body["columns"]]
        key, stable_row_ids = body.get("primary_key", []), body.get("stable_row_ids")
        schemas.create_empty_table(self.caller, ref, fields, key, stable_row_ids=stable_row_ids)
        return {"name": str(ref)}


class OneTable(tables.OneTable, path="tables/<str:name>"):
    guard = "version"

    @operation(body=NewName, reply=NameShown)
    def patch(self, name: str, body: Values) -> object:
        """Rename the table. The policy statements that name it exactly go with it."""
        ref = TableRef.parse(name)
        lifecycle.rename_table(self.caller, ref, target := ref.renamed(body["name"]))
        return {"name": str(target)}

    @operation(query=DropTableQuery)
    def delete(self, name: str, query: Values) -> None:
        """Move the table to the trash."""
        lifecycle.drop_table(self.caller, TableRef.parse(name), **query)


class Clones(View, path="tables/<str:name>/clones"):
    @operation(body=NewClone, reply=NameShown, status=201)
    def post(self, name: str, body: Values) -> object:
        target = TableRef.parse(body["name"])
        clones.clone_table(self.caller, TableRef.parse(name), target, point_in_history(body), shallow=body["shallow"])
        return {"name": str(target)}


def _open_to_alter(view: View, name: str, query: Values, detail: str) -> OpenTable:
    """Those who call it check their body afterwards, so that a stranger is refused whatever they send."""
    return columns.open_to_alter(view.caller, TableRef.parse(name), point_in_history(query), detail)


class Columns(View, path="tables/<str:name>/columns"):
    guard = "version"

    @operation(query=BranchQuery, request=NewColumn, reply=CommitShown, status=201)
    def post(self, name: str, query: Values) -> object:
        table, body = _open_to_alter(self, name, query, "add columns"), validated(NewColumn, self.request.data)
        return {"version": schemas.add_column(table, **body)}


class OneColumn(View, path="tables/<str:name>/columns/<path:column>"):
    guard = "version"

    @operation(query=BranchQuery, request=ColumnChange, reply=CommitShown)
    def patch(self, name: str, column: str, query: Values) -> object:
        """Rename or cast the column, or change whether it may be null. Masks follow a rename."""
        table, body = _open_to_alter(self, name, query, "alter columns"), validated(ColumnChange, self.request.data)
        data_type = parse_field(column, body["type"]).type if "type" in body else None
        alteration = columns.Alteration(column, body.get("name"), data_type, body.get("nullable"))
        return {"version": columns.alter(table, [alteration])}

    @operation(query=BranchQuery)
    def delete(self, name: str, column: str, query: Values) -> None:
        columns.drop(_open_to_alter(self, name, query, "drop columns"), [column])


class Comment(View, path="tables/<str:name>/comment"):
    @operation(query=BranchQuery, request=CommentChange, reply=CommitShown)
    def put(self, name: str, query: Values) -> object:
        """Set the comment of the table, or of one column."""
        table, body = _open_to_alter(self, name, query, "comment"), validated(CommentChange, self.request.data)
        return {"version": columns.set_comment(table, body.get("column"), body["comment"])}


class PrimaryKey(View, path="tables/<str:name>/primary-key"):
    guard = "version"

    @operation(query=BranchQuery)
    def delete(self, name: str, query: Values) -> None:
        """Let rows repeat the key from now on. Its columns stay."""
        columns.drop_primary_key(_open_to_alter(self, name, query, "drop the primary key"))


class Rows(tables.Rows, path="tables/<str:name>/rows"):
    guard = "version"

    @operation(query=BranchQuery, body=NewRows, reply=WrittenShown, status=201)
    def post(self, name: str, query: Values, body: Values) -> object:
        """Insert rows, in one commit."""
        return rows.insert(self.caller, TableRef.parse(name), point_in_history(query), body["rows"])

    @operation(query=BranchQuery, body=RowsChange, reply=WrittenShown)
    def patch(self, name: str, query: Values, body: Values) -> object:
        """Update the rows that pass the filter."""
        return rows.update(self.caller, TableRef.parse(name), point_in_history(query), body.pop("filter"), **body)

    @operation(query=DeleteRowsQuery, reply=WrittenShown)
    def delete(self, name: str, query: Values) -> object:
        """Delete the rows that pass the filter."""
        return rows.delete(self.caller, TableRef.parse(name), point_in_history(query), query["filter"])
