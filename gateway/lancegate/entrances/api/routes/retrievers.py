from django.http import HttpResponseBase
from rest_framework import serializers

from lancegate.entrances.api import sql_results
from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text, names
from lancegate.entrances.api.views import PageQuery, View, operation
from lancegate.records.sql.models import Retriever
from lancegate.services.sql import parameters, retrievers


class RetrieverParameter(Body):
    name = serializers.CharField()
    type = serializers.CharField(help_text=f"One of {', '.join(parameters.TYPES)}.")
    default = serializers.JSONField(required=False)
    description = serializers.CharField(required=False, max_length=2000, help_text="An agent reads it.")


class RetrieverChange(Body):
    sql = exact_text(required=False)
    kind = serializers.ChoiceField(Retriever.Kind.values, required=False)
    catalog = serializers.CharField(required=False, max_length=200, help_text="Where short names are looked up.")
    description = serializers.CharField(required=False, allow_blank=True, max_length=2000)
    parameters = serializers.ListField(child=RetrieverParameter(), required=False, max_length=100)


class NewRetriever(RetrieverChange):
    name = serializers.CharField()
    sql = exact_text()
    kind = serializers.ChoiceField(Retriever.Kind.values)


class RetrieverShown(Shown):
    name = serializers.CharField()
    kind = serializers.CharField()
    catalog = serializers.CharField()
    description = serializers.CharField()
    sql = serializers.CharField()
    parameters = serializers.ListField(child=serializers.DictField())
    tables = names()
    owner = serializers.CharField(source="owner.name", allow_null=True)
    updated_at = serializers.DateTimeField()


class RetrieverCall(sql_results.ResultOptions):
    parameters = serializers.DictField(default=dict)


class Retrievers(View, path="retrievers"):
    @operation(query=PageQuery, items=RetrieverShown, operation_id="retrievers_list")
    def get(self, query: Values) -> object:
        """List your own retrievers, and those whose tables you may read."""
        return retrievers.list_retrievers(self.caller, **query)

    @operation(body=NewRetriever, reply=RetrieverShown, status=201)
    def post(self, body: Values) -> object:
        return retrievers.create(self.caller, **body)


class OneRetriever(View, path="retrievers/<str:name>"):
    guard = "retriever"

    @operation(reply=RetrieverShown)
    def get(self, name: str) -> object:
        return self.tagged(retrievers.get(self.caller, name))

    @operation(body=RetrieverChange, reply=RetrieverShown)
    def patch(self, name: str, body: Values) -> object:
        return retrievers.change(self.caller, name, **body)

    @operation()
    def delete(self, name: str) -> None:
        retrievers.delete(self.caller, name)


class CallRetriever(View, path="retrievers/<str:name>/run", name="retriever-run"):
    content_negotiation_class = AnyAccept
    post_reads = True

    @operation(body=RetrieverCall, responses=sql_results.RESPONSES)
    def post(self, name: str, body: Values) -> HttpResponseBase:
        """Run it with your own rights."""
        return sql_results.answer(self, retrievers.call(self.caller, name, body["parameters"]), body)
