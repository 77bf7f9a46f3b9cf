from rest_framework import serializers

from lancegate.core.arrow.type_names import parse_field
from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.core.paging import take_page
from lancegate.door.derived import freshness
from lancegate.door.derived.declaring import NewColumn
from lancegate.door.writes import columns
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text, names
from lancegate.entrances.api.views import AtQuery, BranchQuery, PageQuery, View, operation, point_in_history
from lancegate.services.derived import computed_columns


class NewComputedColumn(Body):
    name = exact_text()
    expression = serializers.CharField(help_text="SQL over one row, which may call embed and extract_text.")
    type = serializers.CharField(required=False, help_text="The default is the expression's.")


class Declared(Shown):
    version = serializers.IntegerField()
    job_id = serializers.UUIDField(help_text="The backfill that fills the rows that are there.")


class ComputedColumnShown(Shown):
    name = serializers.CharField()
    expression = serializers.CharField()
    inputs = names()
    model = serializers.CharField(allow_null=True, help_text="If the column can be searched by words.")
    replaces = serializers.CharField(allow_null=True, help_text="The column whose place it takes once it is filled.")
    problem = serializers.CharField(allow_null=True, help_text="Why it cannot be computed at all.")
    rows = serializers.IntegerField()
    fresh = serializers.IntegerField()
    stale = serializers.IntegerField()
    missing = serializers.IntegerField()
    failed = serializers.IntegerField()


class FailedRow(Shown):
    row_id = serializers.IntegerField(help_text="Its `_rowid` in this version.")
    key = serializers.DictField(help_text="Its primary key, if the table has one.")
    reason = serializers.CharField()
    job_id = serializers.UUIDField(allow_null=True)
    failed_at = serializers.DateTimeField()


class FailuresQuery(AtQuery, PageQuery):
    pass


class ComputedColumns(View, path="tables/<str:name>/computed"):
    @operation(query=AtQuery, items=ComputedColumnShown)
    def get(self, name: str, query: Values) -> object:
        """The computed columns, and how fresh each is in the rows that you may see."""
        table = self.open(name, "computed columns", point_in_history(query))
        return [freshness.status(table, column) for column in freshness.visible_columns(table)]

    @operation(query=BranchQuery, body=NewComputedColumn, reply=Declared, status=202)
    def post(self, name: str, query: Values, body: Values) -> object:
        """Add a column that every write keeps true."""
        table = columns.open_to_alter(
            self.caller, TableRef.parse(name), point_in_history(query), "add a computed column"
        )
        kind = parse_field(body["name"], body["type"]) if "type" in body else None
        version, job = computed_columns.add(table, [NewColumn(body["name"], body["expression"], kind)])
        return {"version": version, "job_id": job.id}


class FailedRows(View, path="tables/<str:name>/computed/<path:column>/failures"):
    @operation(query=FailuresQuery, items=FailedRow)
    def get(self, name: str, column: str, query: Values) -> object:
        """The rows whose value could not be computed, with the reasons."""
        table = self.open(name, "failed rows", point_in_history(query))
        after, limit = query["after"], query["limit"]
        if after and not (after.isascii() and after.isdigit() and len(after) < 19):
            raise InvalidInput("after must be as the next URL gives it.", field="after")
        found = freshness.failures(table, column, limit + 1, int(after or -1))
        return take_page(found, limit, lambda each: each.address)
