"""The one Django view behind every protocol route."""

import logging

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from lancegate.core.errors import LancegateError
from lancegate.core.outages import known_cause
from lancegate.core.processes import visits
from lancegate.entrances.protocol import replies, routing
from lancegate.entrances.protocol.calls import Call, is_lancedb
from lancegate.services.people import sign_in

logger = logging.getLogger(__name__)

PATHS = ("/v1/", "/admin/authz/", "/admin/table/")
WAY_IN = "client"
_HEADERS = replies.PROTOCOL_LEVEL | {"x-content-type-options": "nosniff"}


def dispatch(request: HttpRequest) -> HttpResponseBase:
    """It needs no CSRF check, since the console's cookie is not accepted here."""
    try:
        response = _answer(request)
    except Exception as error:
        response = replies.error_reply(_public_error(request, error), to_lancedb=is_lancedb(request))
    for name, value in _HEADERS.items():
        response[name] = value
    return response


def _answer(request: HttpRequest) -> HttpResponseBase:
    credentials = sign_in.request_credentials(request, with_cookie=False)
    caller = sign_in.authenticate(credentials, WAY_IN, sign_in.client_address(request))
    route, path = routing.find_route(request.method or "", request.META["RAW_URI"].partition("?")[0])
    visits.name_route(route.path)
    result = route.handler(Call(request, caller, path, route.takes_arrow))
    return result if isinstance(result, HttpResponseBase) else replies.json_reply({} if result is None else result)


def _public_error(request: HttpRequest, error: Exception) -> LancegateError:
    if isinstance(error, LancegateError):
        return error
    if cause := known_cause(error):
        return cause
    logger.error("%s %s failed", request.method, request.path, exc_info=error)
    return LancegateError("The server failed. Its log has the details.")
