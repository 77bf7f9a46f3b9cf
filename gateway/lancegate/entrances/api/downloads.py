"""An export as an HTTP reply, for the API and the console alike."""

from collections.abc import Iterable

from django.http import StreamingHttpResponse
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request

from lancegate.entrances.blobs.queries import content_disposition
from lancegate.services.transfers.exports import Export


def download(export: Export) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition(export.filename).decode(), "Cache-Control": "no-store"}
    return StreamingHttpResponse(export.pieces, content_type=export.media_type, headers=headers)


class AnyAccept(BaseContentNegotiation):
    """For a view that answers with a file whatever the client accepts. Its errors are still JSON."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser | None:
        return next(iter(parsers), None)

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        return JSONRenderer(), JSONRenderer.media_type
