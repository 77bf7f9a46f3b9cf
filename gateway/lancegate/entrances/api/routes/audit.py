from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.entrances.api.downloads import AnyAccept, download
from lancegate.entrances.api.parsing import Query, Shown, exact_text
from lancegate.entrances.api.views import PageQuery, View, listing
from lancegate.records.audit.models import Outcome, Result
from lancegate.services.people import audit_trail
from lancegate.services.transfers import exports


class AuditQuery(Query):
    user = serializers.CharField(required=False)
    table = serializers.CharField(required=False)
    action = serializers.CharField(required=False)
    outcome = serializers.ChoiceField(Outcome.values, required=False)
    result = serializers.ChoiceField(Result.values, required=False)
    key = serializers.UUIDField(required=False, help_text="The id of an API key.")
    column = exact_text(required=False, help_text="A blob column.")
    key_column = exact_text(required=False, help_text="With `table`, a row's records whichever key each reader used.")
    key_value = exact_text(required=False, allow_blank=True)
    key_version = serializers.IntegerField(
        required=False, min_value=0, max_value=2**63 - 1, help_text="The version in which a `_rowid` names the row."
    )
    key_branch = serializers.CharField(required=False)
    since = serializers.DateTimeField(required=False)
    until = serializers.DateTimeField(required=False)


class AuditRecord(Shown):
    id = serializers.IntegerField()
    time = serializers.DateTimeField()
    user = serializers.CharField()
    viewed_by = serializers.CharField(help_text="The admin who was viewing as this user, if any.")
    action = serializers.CharField()
    outcome = serializers.CharField()
    table = serializers.CharField()
    table_id = serializers.UUIDField(allow_null=True)
    version = serializers.IntegerField(allow_null=True)
    branch = serializers.CharField()
    way_in = serializers.CharField()
    address = serializers.CharField()
    detail = serializers.CharField()
    count = serializers.IntegerField(help_text="How often the same thing happened in the minute from `time`.")
    result = serializers.CharField(allow_null=True, help_text="served, not_found, done or failed. A denial has none.")
    key = serializers.UUIDField(allow_null=True, help_text="The id of the API key that was used.")
    rows = serializers.IntegerField(allow_null=True, help_text="How many a write inserted, updated or deleted.")
    before = serializers.JSONField(allow_null=True, help_text="A user, group or policy before it was changed.")
    after = serializers.JSONField(allow_null=True)
    column = serializers.CharField(allow_null=True, help_text="Of a blob, as are the next two.")
    key_column = serializers.CharField(allow_null=True)
    key_value = serializers.CharField(allow_null=True)


class Audit(View):
    @extend_schema(operation_id="audit_list", parameters=[AuditQuery, PageQuery], responses=listing(AuditRecord))
    def get(self, request: Request) -> Response:
        """The audit log, newest first."""
        return self.rows(AuditRecord, audit_trail.search(self.caller, **self.query(AuditQuery)))


class AuditExportQuery(AuditQuery):
    format = serializers.ChoiceField(exports.FORMATS, default="csv")


class AuditExport(View):
    content_negotiation_class = AnyAccept

    @extend_schema(
        parameters=[AuditExportQuery], responses={(200, each): bytes for each in exports.MEDIA_TYPES.values()}
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """Download every record that matches."""
        return download(audit_trail.export(self.caller, **self.query(AuditExportQuery)))


urlpatterns = [path("audit", Audit.as_view()), path("audit/export", AuditExport.as_view())]
