from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.arrow.cells import json_rows
from lancegate.core.arrow.columns import is_binary
from lancegate.core.searches import METRICS
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text, names
from lancegate.entrances.api.views import AtQuery, View, operation, point_in_history
from lancegate.services.reads import searching


def _count() -> serializers.IntegerField:
    return serializers.IntegerField(min_value=1, max_value=65_536, required=False)


class SearchAsked(Body):
    text = serializers.CharField(required=False, help_text="Words, or a phrase in double quotes.")
    text_column = exact_text(required=False)
    words = serializers.CharField(required=False, help_text="To search by meaning, with the column's own model.")
    rerank = serializers.CharField(required=False, help_text="A reranking model, which puts the hits in order.")
    vector = serializers.ListField(child=serializers.FloatField(), required=False, allow_empty=False)
    like_row = serializers.IntegerField(min_value=0, max_value=2**64 - 1, required=False, help_text="A `_rowid`.")
    vector_column = exact_text(required=False)
    filter = serializers.CharField(required=False)
    columns = names()
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=10)
    metric = serializers.ChoiceField(METRICS, required=False)
    nprobes = _count()
    refine_factor = _count()
    ef = _count()
    exact = serializers.BooleanField(default=False)


class SearchShown(Shown):
    version = serializers.IntegerField()
    milliseconds = serializers.FloatField()
    indexes = names(help_text="The vector and text indexes that served the search.")
    results = serializers.ListField(child=serializers.DictField())


class TableSearch(View, path="tables/<str:name>/search"):
    post_reads = True

    @operation(query=AtQuery, body=SearchAsked, reply=SearchShown)
    def post(self, name: str, query: Values, body: Values) -> Response:
        """Search by text, by meaning or a vector, or by both."""
        table = self.open(name, "search", point_in_history(query))
        columns = body.pop("columns", None) or [field.name for field in table.schema if not is_binary(field.type)]
        found = searching.run(table, searching.Search(**body), columns)
        return Response(
            {
                "version": table.version,
                "milliseconds": round(found.milliseconds, 2),
                "indexes": [index.name for index in found.indexes],
                "results": json_rows(found.rows),
            }
        )
