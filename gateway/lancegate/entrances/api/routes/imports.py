from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers

from lancegate.core.arrow.cells import json_rows
from lancegate.core.names import TableRef
from lancegate.entrances.api.parsing import Body, Shown, Values, names
from lancegate.entrances.api.views import View, operation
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


class Uploads(View, path="uploads", name="uploads"):
    @operation(rows=UploadListed, operation_id="uploads_list")
    def get(self) -> object:
        """List your uploads that wait to be imported."""
        return upload_store.own(self.caller)

    @operation(body=NewUpload, reply=UploadShown, status=201)
    def post(self, body: Values) -> object:
        """Begin a set of files. Put files in it, then name it in a job of the kind `import`."""
        return upload_store.begin(self.caller, TableRef.parse(body["table"]))


class OneUpload(View, path="uploads/<str:id>"):
    @operation(reply=UploadShown)
    def get(self, id: str) -> object:
        return upload_store.find(self.caller, id)

    @operation()
    def delete(self, id: str) -> None:
        upload_store.remove(upload_store.find(self.caller, id).id)


class UploadFile(View, path="uploads/<str:id>/files/<path:name>"):
    @operation(reply=UploadedFileShown, status=201, request={"application/octet-stream": OpenApiTypes.BINARY})
    def put(self, id: str, name: str) -> object:
        """Add the body as a file, or replace the file of that name."""
        with spool.on_disk(self.request.META["wsgi.input"]) as body:
            return upload_store.add_file(self.caller, id, name, body)


class ImportPreview(View, path="import-previews"):
    post_reads = True

    @operation(body=NewImportPreview, reply=ImportPreviewShown)
    def post(self, body: Values) -> object:
        """See the columns and first rows that an import would give. Nothing is written."""
        preview, adds = job_kinds.preview(self.caller, TableRef.parse(body["table"]), body["options"])
        if preview.problem:
            raise preview.problem
        return vars(preview) | {"rows": json_rows(preview.rows), "mode": "append" if adds else "create"}
