from django.http import HttpResponseBase
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.entrances.api import sql_results
from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Body, Shown, exact_text, names
from lancegate.entrances.api.views import PageQuery, View, etag, listing
from lancegate.records import row_states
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


class Retrievers(View):
    @extend_schema(operation_id="retrievers_list", parameters=[PageQuery], responses=listing(RetrieverShown))
    def get(self, request: Request) -> Response:
        """List your own retrievers, and those whose tables you may read."""
        return self.page(RetrieverShown, retrievers.list_retrievers(self.caller, **self.query(PageQuery)))

    @extend_schema(request=NewRetriever, responses={201: RetrieverShown})
    def post(self, request: Request) -> Response:
        return Response(RetrieverShown(retrievers.create(self.caller, **self.body(NewRetriever))).data, 201)


class OneRetriever(View):
    guard = "retriever"

    @extend_schema(responses=RetrieverShown)
    def get(self, request: Request, name: str) -> Response:
        retriever = retrievers.get(self.caller, name)
        return Response(headers=etag(row_states.state_of(retriever)), data=RetrieverShown(retriever).data)

    @extend_schema(request=RetrieverChange, responses=RetrieverShown)
    def patch(self, request: Request, name: str) -> Response:
        return Response(RetrieverShown(retrievers.change(self.caller, name, **self.body(RetrieverChange))).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        retrievers.delete(self.caller, name)
        return Response(status=204)


class CallRetriever(View):
    content_negotiation_class = AnyAccept
    post_reads = True

    @extend_schema(request=RetrieverCall, responses=sql_results.RESPONSES)
    def post(self, request: Request, name: str) -> HttpResponseBase:
        """Run it with your own rights."""
        body = self.body(RetrieverCall)
        return sql_results.answer(self, retrievers.call(self.caller, name, body["parameters"]), body)


urlpatterns = [
    path("retrievers", Retrievers.as_view()),
    path("retrievers/<str:name>", OneRetriever.as_view()),
    path("retrievers/<str:name>/run", CallRetriever.as_view(), name="retriever-run"),
]
