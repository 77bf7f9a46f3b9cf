from typing import Any

from django.conf import settings
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers

from lancegate.core.errors import TooLarge
from lancegate.core.media_types import ARROW_STREAM
from lancegate.core.names import TableRef
from lancegate.entrances.api.downloads import AnyAccept
from lancegate.entrances.api.parsing import Body, Values, exact_text
from lancegate.entrances.api.views import AtQuery, View, operation, point_in_history
from lancegate.services.blobs import blob_batches
from lancegate.services.blobs.blob_links import ColumnAddress


class Keys(serializers.ListField):
    def to_internal_value(self, data: Any) -> Any:
        """They are counted before any is read."""
        if isinstance(data, list) and len(data) > (limit := settings.MAX_BATCH_KEYS):
            raise TooLarge(f"A batch may have at most {limit} keys (LANCEGATE_MAX_BATCH_KEYS).", field="keys")
        return super().to_internal_value(data)


class BlobBatch(Body, AtQuery):
    column = exact_text()
    key_column = exact_text()
    keys = Keys(
        child=exact_text(allow_blank=True, max_length=2000),
        allow_empty=False,
        help_text="Each as the blob gateway's `key_value`.",
    )


class BlobBatches(View, path="tables/<str:name>/blobs"):
    content_negotiation_class = AnyAccept
    post_reads = True

    @operation(body=BlobBatch, responses={(200, ARROW_STREAM): OpenApiTypes.BINARY})
    def post(self, name: str, body: Values) -> StreamingHttpResponse:
        """Read many blobs as one Arrow stream, with a row for each key, in the order of the keys.

        Its columns are `key`, `status`, `data`, `size`, `media_type`, `etag` and `error`. `status` is what the blob
        gateway would answer for that key, or 413 for a blob that is too large for a batch.
        """
        where = ColumnAddress(TableRef.parse(name), body["column"], body["key_column"], point_in_history(body))
        with where.asking_for(body["keys"]):
            column = where.open(self.caller)
        pieces = blob_batches.stream(column, where.column, body["keys"])
        headers = {"Cache-Control": "no-store", "X-Table-Version": str(column.table.version)}
        return StreamingHttpResponse(pieces, content_type=ARROW_STREAM, headers=headers)
