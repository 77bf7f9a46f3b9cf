import base64

import pyarrow as pa
from django.http import HttpResponseBase
from rest_framework import serializers

from lancegate.core.errors import InvalidInput
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, split_name
from lancegate.entrances.api import sql_results
from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Values
from lancegate.entrances.api.views import View, operation
from lancegate.records.catalog import registry
from lancegate.services.sql import expecting, messages, parameters, running


class Statement(sql_results.ResultOptions):
    sql = serializers.CharField(trim_whitespace=False)
    parameters = serializers.JSONField(required=False, help_text="A list for `?` and `$1`, or an object for `$name`.")
    arrow_parameters = serializers.CharField(
        required=False, help_text="In place of `parameters`: an Arrow stream of one row, in base64."
    )
    session = serializers.CharField(
        required=False,
        allow_null=True,
        trim_whitespace=False,
        help_text="A name of your own making, which scopes `SET`.",
    )
    expected_branch = serializers.CharField(
        required=False, help_text="A write gets 412 unless the session's writes go to this branch, or to `main`."
    )
    catalog = serializers.CharField(default=DEFAULT_CATALOG, help_text="Where short names are looked up.")
    schema = serializers.CharField(required=False, help_text="For bare names. The default is the catalog's own.")
    wait = serializers.BooleanField(default=True, help_text="If false, one with a job gives its `job_id` at once.")


def _parameters(body: Values) -> dict[str, pa.Array]:
    if "arrow_parameters" not in body:
        return parameters.from_json(body.get("parameters", []))
    if "parameters" in body:
        raise InvalidInput("Give parameters or arrow_parameters, not both.")
    try:
        return parameters.from_stream(base64.b64decode(body["arrow_parameters"], validate=True))
    except ValueError as error:
        raise InvalidInput("arrow_parameters is not base64.") from error


class Sql(View, path="sql", name="sql"):
    content_negotiation_class = AnyAccept
    post_reads = True

    @operation(body=Statement, responses=sql_results.RESPONSES)
    def post(self, body: Values) -> HttpResponseBase:
        """Run one statement. The answer is always a table."""
        schema = split_name(body["schema"]) if "schema" in body else ()
        place = registry.with_default(NamespaceRef(body["catalog"], schema))
        caller = expecting.writes_to(self.caller, body.get("expected_branch"))
        statement = messages.Request(caller, body["sql"], _parameters(body), body.get("session"), place)
        return sql_results.answer(self, statement, body)


class CancelSql(View, path="sql/<str:query_id>/cancel"):
    post_reads = True

    @operation()
    def post(self, query_id: str) -> None:
        """Stop your own statement that was sent with this `query_id`."""
        running.cancel(self.caller, query_id)
