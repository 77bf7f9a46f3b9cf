from typing import Any

from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from lancegate.core.arrow.cells import json_rows
from lancegate.core.names import TableRef
from lancegate.entrances.api.parsing import Body, Shown, names
from lancegate.entrances.api.views import PageQuery, View, listing
from lancegate.services import spool
from lancegate.services.transfers import job_kinds, upload_store


class NewUpload(Body):
    table = serializers.CharField(help_text="A table that you may create or insert into.")


class UploadedFileShown(Shown):
    name = serializers.CharField()
    size = serializers.IntegerField()


class UploadListed(Shown):
    id = serializers.UUIDField()
    expires_at = serializers.DateTimeField()


class UploadShown(UploadListed):
    files = UploadedFileShown(many=True)


class NewImportPreview(Body):
    table = serializers.CharField()
    options = serializers.DictField(help_text="As for a job of the kind `import`.")


class ImportColumnShown(Shown):
    source = serializers.CharField(help_text="Its name in the files.")
    name = serializers.CharField(allow_null=True)
    type = serializers.CharField()


class ImportPreviewShown(Shown):
    mode = serializers.CharField(help_text="create or append.")
    columns = ImportColumnShown(many=True)
    rows = serializers.ListField(child=serializers.DictField(), help_text="The first few, without their bytes.")
    count = serializers.IntegerField(allow_null=True, help_text="Null if only the start of the files was read.")
    separator = serializers.CharField(allow_null=True)
    notes = names()


class Uploads(View):
    @extend_schema(operation_id="uploads_list", parameters=[PageQuery], responses=listing(UploadListed))
    def get(self, request: Request) -> Response:
        """List your uploads that wait to be imported."""
        return self.rows(UploadListed, upload_store.own(self.caller))

    @extend_schema(request=NewUpload, responses={201: UploadShown})
    def post(self, request: Request) -> Response:
        """Begin a set of files. Put files in it, then name it in a job of the kind `import`."""
        return Response(
            UploadShown(upload_store.begin(self.caller, TableRef.parse(self.body(NewUpload)["table"]))).data, 201
        )


class OneUpload(View):
    @extend_schema(responses=UploadShown)
    def get(self, request: Request, id: str) -> Response:
        return Response(UploadShown(upload_store.find(self.caller, id)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, id: str) -> Response:
        upload_store.remove(upload_store.find(self.caller, id).id)
        return Response(status=204)


class UploadFile(View):
    @extend_schema(request={"application/octet-stream": OpenApiTypes.BINARY}, responses={201: UploadedFileShown})
    def put(self, request: Request, id: str, name: str) -> Response:
        """Add the body as a file, or replace the file of that name."""
        with spool.on_disk(request.META["wsgi.input"]) as body:
            return Response(UploadedFileShown(upload_store.add_file(self.caller, id, name, body)).data, 201)


class ImportPreview(View):
    post_reads = True

    @extend_schema(request=NewImportPreview, responses=ImportPreviewShown)
    def post(self, request: Request) -> Response:
        """See the columns and first rows that an import would give. Nothing is written."""
        body = self.body(NewImportPreview)
        preview, adds = job_kinds.preview(self.caller, TableRef.parse(body["table"]), body["options"])
        if preview.problem:
            raise preview.problem
        shown: dict[str, Any] = vars(preview) | {
            "rows": json_rows(preview.rows),
            "mode": "append" if adds else "create",
        }
        return Response(ImportPreviewShown(shown).data)


urlpatterns = [
    path("uploads", Uploads.as_view(), name="uploads"),
    path("uploads/<str:id>", OneUpload.as_view()),
    path("uploads/<str:id>/files/<path:name>", UploadFile.as_view()),
    path("import-previews", ImportPreview.as_view()),
]
