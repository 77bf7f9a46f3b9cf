"""What is under ``/admin/lance/`` besides downloads, which never reach Django."""

from django.http import HttpResponse, HttpResponseBase
from django.urls import path
from django.utils.cache import get_conditional_response
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.response import Response

from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json
from lancegate.core.names import TableRef
from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Shown, Values, exact_text, validated
from lancegate.entrances.api.views import AtQuery, View, operation, point_in_history
from lancegate.entrances.blobs.queries import inline_disposition, parameters
from lancegate.entrances.blobs.replies import SAFETY_HEADERS
from lancegate.services import spool
from lancegate.services.blobs import blob_uploads, thumbnails
from lancegate.services.blobs.blob_links import ColumnAddress


class ThumbnailQuery(AtQuery):
    table = serializers.CharField()
    column = exact_text()
    key_column = exact_text()
    key_value = exact_text(allow_blank=True)
    size = serializers.ChoiceField(thumbnails.SIZES, default=thumbnails.DEFAULT_SIZE, help_text="The longer side.")
    save_as = exact_text(required=False, help_text="The name under which a browser saves it.")


class UploadQuery(AtQuery):
    table = serializers.CharField()
    column = exact_text()
    key_column = exact_text(required=False, help_text="Without a key, the body goes into a new row.")
    key_value = exact_text(required=False, allow_blank=True)
    values = serializers.CharField(default="{}", help_text="A JSON object: the other columns, if the row is new.")


class BlobStored(Shown):
    version = serializers.IntegerField()
    size = serializers.IntegerField()
    created = serializers.BooleanField(help_text="Whether a row was added.")
    key_value = serializers.CharField(required=False, help_text="If the key was a `_rowid`: the row's id now.")


class BlobUpload(View):
    reads_if_match = True

    @operation(
        parameters=[UploadQuery],
        responses={200: BlobStored, 201: BlobStored},
        request={"application/octet-stream": OpenApiTypes.BINARY},
        operation_id="blob_upload",
        tags=["blobs"],
    )
    def put(self) -> Response:
        """Store the body in the cell of the row with this key, or in a new row. Takes If-Match and If-None-Match: *."""
        query = validated(UploadQuery, parameters(self.request.META["QUERY_STRING"].encode("latin-1")))
        if ("key_column" in query) != ("key_value" in query):
            raise InvalidInput("Give both key_column and key_value, or neither.")
        if not isinstance(values := parse_json(query["values"]), dict):
            raise InvalidInput("values must be a JSON object.")
        if self.request.headers.get("if-none-match", "*") != "*":
            raise InvalidInput("On an upload, If-None-Match can only be *.")
        # Otherwise a part would be stored as the whole blob.
        if "content-range" in self.request.headers or {"offset", "length"} & self.request.query_params.keys():
            raise InvalidInput("A blob is written whole: an upload takes no Content-Range, offset or length.")
        if self.request.content_type.startswith("multipart/form-data"):
            raise InvalidInput("Send the file's own bytes as the body, not a multipart form.")
        with spool.on_disk(self.request.META["wsgi.input"]) as body:
            upload = blob_uploads.BlobUpload(
                TableRef.parse(query["table"]),
                point_in_history(query),
                query["column"],
                body,
                blob_uploads.Key(query["key_column"], query["key_value"]) if "key_column" in query else None,
                values,
                self.request.headers.get("if-match"),
                "if-none-match" in self.request.headers,
            )
            written = blob_uploads.store(self.caller, upload)
            stored: dict[str, object] = {
                "version": written.version,
                "size": body.stat().st_size,
                "created": bool(written.inserted),
            }
        if row_id := blob_uploads.row_id_afterwards(self.caller, upload, written):
            stored["key_value"] = row_id
        return Response(BlobStored(stored).data, 201 if written.inserted else 200)


class Thumbnail(View):
    content_negotiation_class = AnyAccept

    @operation(
        query=ThumbnailQuery,
        responses={(200, thumbnails.MEDIA_TYPE): OpenApiTypes.BINARY, 204: None, 304: None},
        operation_id="blob_thumbnail",
        tags=["blobs"],
    )
    def get(self, query: Values) -> HttpResponseBase:
        """A small picture of a blob that you may read. It is a 415 if the blob is no picture, or too large."""
        where = ColumnAddress(
            TableRef.parse(query["table"]), query["column"], query["key_column"], point_in_history(query)
        )
        with where.asking_for([query["key_value"]]):
            column = where.open(self.caller)
        headers = {name.decode(): value.decode() for name, value in SAFETY_HEADERS}
        found = thumbnails.thumbnail(column, query["key_value"], query["size"])
        if found is None:
            return HttpResponse(status=204, headers=headers)
        if "save_as" in query:
            headers["Content-Disposition"] = inline_disposition(query["save_as"], thumbnails.MEDIA_TYPE).decode()
        reply = HttpResponse(found.data, thumbnails.MEDIA_TYPE, headers=headers | {"ETag": found.etag})
        return get_conditional_response(self.request, found.etag, response=reply) or reply


urlpatterns = [
    path("blob", BlobUpload.as_view(), name="blob-upload"),
    path("thumbnail", Thumbnail.as_view(), name="thumbnail"),
]
