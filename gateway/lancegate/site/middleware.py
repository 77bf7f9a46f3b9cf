import re
import secrets
from collections.abc import Callable
from http import HTTPStatus

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from lancegate.core.processes import visits
from lancegate.records.audit import log
from lancegate.records.audit.models import Result
from lancegate.site import logs

Handler = Callable[[HttpRequest], HttpResponseBase]

_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")


def request_id(handle: Handler) -> Handler:
    """Keep the client's ``x-request-id`` or make one, and give it in the reply and in the log."""

    def respond(request: HttpRequest) -> HttpResponseBase:
        given = request.META.get("HTTP_X_REQUEST_ID", "")
        chosen = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8)
        token = logs.current_request.set(chosen)
        try:
            response = handle(request)
        finally:
            logs.current_request.reset(token)
        response["x-request-id"] = chosen
        return response

    return respond


def audit_results(handle: Handler) -> Handler:
    """Set the audit result of the request's allowed actions from the reply's status."""

    def respond(request: HttpRequest) -> HttpResponseBase:
        with log.attempting():
            response = handle(request)
            if response.status_code >= HTTPStatus.BAD_REQUEST:
                log.fail(Result.NOT_FOUND if response.status_code == HTTPStatus.NOT_FOUND else Result.FAILED)
        return response

    return respond


def name_route(handle: Handler) -> Handler:
    def respond(request: HttpRequest) -> HttpResponseBase:
        response = handle(request)
        if request.resolver_match:
            visits.name_route(f"/{request.resolver_match.route}")
        return response

    return respond


def secure_cookies(handle: Handler) -> Handler:
    """A cookie that was set over HTTPS is never sent back over plain HTTP."""

    def respond(request: HttpRequest) -> HttpResponseBase:
        response = handle(request)
        if request.is_secure():
            for cookie in response.cookies.values():
                cookie["secure"] = True
        return response

    return respond
