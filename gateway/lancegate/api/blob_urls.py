"""What is under ``/admin/lance/`` besides downloads, which never reach Django."""

from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.urls import path
from django.utils.cache import get_conditional_response
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request

from lancegate.api.downloads import AnyAccept
from lancegate.api.views import AtQuery, View, point_in_history
from lancegate.blobs.replies import SAFETY_HEADERS
from lancegate.core.names import TableRef
from lancegate.door.blobs import BlobColumn
from lancegate.services import thumbnails


def exact_text(**options: Any) -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False, **options)


class ThumbnailQuery(AtQuery):
    table = serializers.CharField()
    column = exact_text()
    key_column = exact_text()
    key_value = exact_text(allow_blank=True)
    size = serializers.ChoiceField(thumbnails.SIZES, default=thumbnails.DEFAULT_SIZE, help_text="The longer side.")


class Thumbnail(View):
    content_negotiation_class = AnyAccept

    @extend_schema(
        operation_id="blob_thumbnail",
        tags=["blobs"],
        parameters=[ThumbnailQuery],
        responses={(200, thumbnails.MEDIA_TYPE): OpenApiTypes.BINARY, 204: None, 304: None},
    )
    def get(self, request: Request) -> HttpResponseBase:
        """A small picture of a blob that you may read. It is a 415 if the blob is no picture, or too large."""
        query = self.query(ThumbnailQuery)
        ref, at = TableRef.parse(query["table"]), point_in_history(query)
        column = BlobColumn(self.caller, ref, at, query["column"], query["key_column"])
        headers = {name.decode(): value.decode() for name, value in SAFETY_HEADERS}
        found = thumbnails.thumbnail(column, query["key_value"], query["size"])
        if found is None:
            return HttpResponse(status=204, headers=headers)
        reply = HttpResponse(found.data, thumbnails.MEDIA_TYPE, headers=headers | {"ETag": found.etag})
        return get_conditional_response(request, found.etag, response=reply) or reply


urlpatterns = [path("thumbnail", Thumbnail.as_view(), name="thumbnail")]
