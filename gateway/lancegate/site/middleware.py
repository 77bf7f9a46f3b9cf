import re
import secrets
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from lancegate.site import logs

Handler = Callable[[HttpRequest], HttpResponse]

_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")


def request_id(handle: Handler) -> Handler:
    """Keep the client's ``x-request-id`` or make one, and give it in the reply and in the log."""

    def respond(request: HttpRequest) -> HttpResponse:
        given = request.headers.get("x-request-id", "")
        chosen = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8)
        token = logs.current_request.set(chosen)
        try:
            response = handle(request)
        finally:
            logs.current_request.reset(token)
        response["x-request-id"] = chosen
        return response

    return respond


def secure_cookies(handle: Handler) -> Handler:
    """A cookie that was set over HTTPS is never sent back over plain HTTP."""

    def respond(request: HttpRequest) -> HttpResponse:
        response = handle(request)
        if request.is_secure():
            for cookie in response.cookies.values():
                cookie["secure"] = True
        return response

    return respond
