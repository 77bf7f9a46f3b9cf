"""Turns a WSGI request into a reply, by Django's handler or by the shorter way of the stock clients' routes."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.db import connection
from django.utils.log import log_response

from lancegate.core.errors import Throttled
from lancegate.entrances.blobs.asgi import RETRY_AFTER, Header
from lancegate.entrances.protocol import views
from lancegate.site import middleware

_django = WSGIHandler()
# Lance's clients have no cookies or pages, and Django's handler would only add to the time of their searches.
_protocol = middleware.request_id(middleware.audit_results(views.dispatch))


def respond(environ: dict[str, Any]) -> tuple[int, list[Header], Any]:
    """The reply's status, its headers, and either its whole body or the response to stream."""
    headers: list[Header] = []

    def start_response(status: str, items: Iterable[tuple[str, str]], exc_info: object = None) -> None:
        headers.extend((name.lower().encode(), value.strip().encode("latin-1")) for name, value in items)

    response: Any
    if environ["PATH_INFO"].startswith(views.PATHS):
        connection.close_if_unusable_or_obsolete()
        response = _protocol(request := WSGIRequest(environ))
        if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            log_response("%s: %s", response.reason_phrase, request.path, response=response, request=request)
        start_response("", response.items())
    else:
        response = _django(environ, start_response)  # type: ignore[arg-type]
        if not response.streaming:
            response.close()
    if response.status_code == Throttled.status and not response.has_header("retry-after"):
        headers.append(RETRY_AFTER)
    return response.status_code, headers, response if response.streaming else response.content
