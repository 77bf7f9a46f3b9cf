from django.contrib.auth.models import AnonymousUser
from rest_framework.authentication import SessionAuthentication
from rest_framework.request import Request

from lancegate.core.caller import Caller
from lancegate.services.people import access, sign_in

WAY_IN = "api"


class CallerAuthentication(SessionAuthentication):
    """An API key, or the console's cookie with its CSRF token. Nobody gets past it without one."""

    def authenticate(self, request: Request) -> tuple[AnonymousUser, Caller]:
        credentials = sign_in.request_credentials(request, with_cookie=True)
        caller = sign_in.authenticate(credentials, WAY_IN, sign_in.client_address(request))
        if credentials.key is None:
            self.enforce_csrf(request)
        if viewed := request.headers.get("x-lancegate-view-as"):
            caller = access.view_as(caller, viewed)
        view = (request.parser_context or {}).get("view")
        access.check_method(caller, str(request.method), post_reads=getattr(view, "post_reads", False))
        return AnonymousUser(), caller
