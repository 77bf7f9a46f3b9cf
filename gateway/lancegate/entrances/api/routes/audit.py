from django.http import StreamingHttpResponse
from rest_framework import serializers
from rest_framework.response import Response

from lancegate.entrances.api.downloads import AnyAccept, download
from lancegate.entrances.api.parsing import Body, Query, Shown, Values, exact_text
from lancegate.entrances.api.views import View, operation
from lancegate.records.audit.models import Outcome, Result
from lancegate.services.people import audit_chain, audit_trail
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
    amends = serializers.IntegerField(
        allow_null=True, help_text="A record that was sealed before this was known of it."
    )


class Audit(View, path="audit"):
    @operation(query=AuditQuery, rows=AuditRecord, operation_id="audit_list")
    def get(self, query: Values) -> object:
        """The audit log, newest first."""
        return audit_trail.search(self.caller, **query)


class AuditExportQuery(AuditQuery):
    format = serializers.ChoiceField(exports.FORMATS, default="csv")


class AuditExport(View, path="audit/export"):
    content_negotiation_class = AnyAccept

    @operation(query=AuditExportQuery, responses={(200, each): bytes for each in exports.MEDIA_TYPES.values()})
    def get(self, query: Values) -> StreamingHttpResponse:
        """Download every record that matches."""
        return download(audit_trail.export(self.caller, **query))


class Checkpoint(Shown):
    seal = serializers.IntegerField()
    hash = serializers.CharField()
    records = serializers.IntegerField()
    last_record = serializers.IntegerField()
    complete_until = serializers.CharField(allow_null=True, help_text="It covers every record before this time.")
    expired_until = serializers.CharField(allow_null=True, help_text="Retention had removed what is older.")
    retention_days = serializers.IntegerField()
    public_key = serializers.CharField()
    signature = serializers.CharField()


class Checkpoints(View, path="audit/checkpoints"):
    @operation(reply=Checkpoint, status=201)
    def post(self) -> Response:
        """Seal the log so far. Keep the reply where this server's admins cannot change it."""
        return Response(audit_chain.make_checkpoint(self.caller), 201)


class Against(Body):
    checkpoint = serializers.JSONField(required=False, help_text="As `audit/checkpoints` gave it.")


class Verdict(Shown):
    intact = serializers.BooleanField()
    problem = serializers.CharField(allow_null=True, help_text="The first place that differs.")
    seal = serializers.IntegerField(allow_null=True, help_text="The seal at that place.")
    record = serializers.IntegerField(allow_null=True, help_text="The id of the record there, if it is known.")
    checked = serializers.IntegerField(help_text="How many records were found as they were sealed.")
    erased = serializers.IntegerField(help_text="How many of those have had a blob's key erased.")
    expired = serializers.IntegerField(help_text="How many are gone, and older than the log's retention.")
    unsealed = serializers.IntegerField(help_text="How many are too new to be sealed.")


class Verify(View, path="audit/verify"):
    post_reads = True

    @operation(body=Against, reply=Verdict)
    def post(self, body: Values) -> object:
        """Check every sealed record, and that the seals lead to the checkpoint."""
        return audit_chain.verify(self.caller, body.get("checkpoint"))
