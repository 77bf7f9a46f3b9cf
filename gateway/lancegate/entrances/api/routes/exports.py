from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers

from lancegate.core.names import TableRef
from lancegate.entrances.api.downloads import AnyAccept, download
from lancegate.entrances.api.parsing import Values, exact_text, names
from lancegate.entrances.api.views import AtQuery, View, operation, point_in_history
from lancegate.services.transfers import exports


class ExportQuery(AtQuery):
    format = serializers.ChoiceField(exports.FORMATS, default="csv")
    filter = serializers.CharField(required=False, help_text="In Lance's filter syntax.")
    column = names(help_text="Repeat it for each column. The default is all.")
    sort = exact_text(required=False)
    descending = serializers.BooleanField(default=False)


class TableExport(View, path="tables/<str:name>/export"):
    content_negotiation_class = AnyAccept

    @operation(
        query=ExportQuery,
        responses={(200, media_type): OpenApiTypes.BINARY for media_type in exports.MEDIA_TYPES.values()},
    )
    def get(self, name: str, query: Values) -> StreamingHttpResponse:
        """Download the rows that you may see. A blob column gives each blob's size."""
        export = exports.export_table(
            self.caller,
            TableRef.parse(name),
            point_in_history(query),
            query["format"],
            columns=query.get("column"),
            where=query.get("filter"),
            sort=query.get("sort"),
            descending=query["descending"],
        )
        return download(export)
