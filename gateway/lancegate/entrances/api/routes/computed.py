from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.actions import Action
from lancegate.core.arrow.type_names import parse_field
from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.core.paging import Page, take_page
from lancegate.door.access.tables import open_table
from lancegate.door.derived import freshness
from lancegate.door.derived.declaring import NewColumn
from lancegate.door.writes import columns
from lancegate.entrances.api.parsing import Body, Shown, exact_text, names
from lancegate.entrances.api.views import AtQuery, BranchQuery, PageQuery, View, listing, point_in_history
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


class ComputedColumns(View):
    @extend_schema(parameters=[AtQuery], responses=listing(ComputedColumnShown))
    def get(self, request: Request, name: str) -> Response:
        """The computed columns, and how fresh each is in the rows that you may see."""
        at = point_in_history(self.query(AtQuery))
        table = open_table(self.caller, TableRef.parse(name), Action.SELECT, at, detail="computed columns")
        found = [freshness.status(table, column) for column in freshness.visible_columns(table)]
        return self.page(ComputedColumnShown, Page(found, None))

    @extend_schema(parameters=[BranchQuery], request=NewComputedColumn, responses={202: Declared})
    def post(self, request: Request, name: str) -> Response:
        """Add a column that every write keeps true."""
        asked, at = self.body(NewComputedColumn), point_in_history(self.query(BranchQuery))
        table = columns.open_to_alter(self.caller, TableRef.parse(name), at, "add a computed column")
        kind = parse_field(asked["name"], asked["type"]) if "type" in asked else None
        version, job = computed_columns.add(table, [NewColumn(asked["name"], asked["expression"], kind)])
        return Response(Declared({"version": version, "job_id": job.id}).data, 202)


class FailedRows(View):
    @extend_schema(parameters=[AtQuery, PageQuery], responses=listing(FailedRow))
    def get(self, request: Request, name: str, column: str) -> Response:
        """The rows whose value could not be computed, with the reasons."""
        at, page = point_in_history(self.query(AtQuery)), self.query(PageQuery)
        table = open_table(self.caller, TableRef.parse(name), Action.SELECT, at, detail="failed rows")
        after, limit = page["after"], page["limit"]
        if after and not (after.isascii() and after.isdigit() and len(after) < 19):
            raise InvalidInput("after must be as the next URL gives it.", field="after")
        found = freshness.failures(table, column, limit + 1, int(after or -1))
        return self.page(FailedRow, take_page(found, limit, lambda each: each.address))


urlpatterns = [
    path("tables/<str:name>/computed", ComputedColumns.as_view()),
    path("tables/<str:name>/computed/<path:column>/failures", FailedRows.as_view()),
]
