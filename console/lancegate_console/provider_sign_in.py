"""Signing in through the OpenID Connect provider. This module is loaded only when one is set."""

from typing import Any, NoReturn
from urllib.parse import parse_qs, urlsplit

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.providers.oauth2.client import OAuth2Error
from allauth.socialaccount.providers.oauth2.views import OAuth2CallbackView, OAuth2LoginView
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path, re_path
from django.utils.crypto import salted_hmac

from lancegate.core.errors import LancegateError
from lancegate.services.people import sign_in, single_sign_on
from lancegate_console.pages import WAY_IN, begin_session

_WANTED = "after_sign_in"  # a key of the session


def _back_to_form(request: HttpRequest, problem: str) -> HttpResponse:
    messages.error(request, problem)
    return redirect("sign-in")


def _nonce(state: str) -> str:
    """A nonce, which allauth omits and some providers require. ``state`` is single-use and bound to the session."""
    return salted_hmac("sign-in nonce", state, algorithm="sha256").hexdigest()


class Failures(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def on_authentication_error(self, request: HttpRequest, *_: Any, **__: Any) -> NoReturn:
        raise ImmediateHttpResponse(_back_to_form(request, "The identity provider did not sign you in."))


class Exchange(OpenIDConnectOAuth2Adapter):  # type: ignore[misc]
    """Takes over once allauth has the tokens: it would skip the signature, and keep accounts of its own."""

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request, "oidc")

    def get_access_token_data(self, request: HttpRequest, app: object, client: Any, **options: Any) -> Any:
        """Retry with the other way to send the client secret: a provider may list both but accept only one."""
        try:
            return super().get_access_token_data(request, app, client, **options)
        except OAuth2Error:
            client.basic_auth = not client.basic_auth
            return super().get_access_token_data(request, app, client, **options)

    def complete_login(self, request: HttpRequest, app: object, token: object, response: dict[str, str]) -> NoReturn:
        id_token, nonce = response.get("id_token", ""), _nonce(request.GET.get("state", ""))
        try:
            user = single_sign_on.sign_in(id_token, nonce, WAY_IN, sign_in.client_address(request))
        except LancegateError as error:
            raise ImmediateHttpResponse(_back_to_form(request, error.message)) from error
        raise ImmediateHttpResponse(begin_session(request, user, request.session.pop(_WANTED, "")))


def begin(request: HttpRequest) -> HttpResponse:
    request.session[_WANTED] = request.GET.get("next", "")
    try:
        response: HttpResponse = OAuth2LoginView.adapter_view(Exchange)(request)
    except OSError:
        return _back_to_form(request, "The identity provider cannot be reached.")
    for state in parse_qs(urlsplit(response.get("Location", "")).query).get("state", ()):
        response["Location"] += f"&nonce={_nonce(state)}"
    return response


def finish(request: HttpRequest, provider_id: str) -> HttpResponse:
    response: HttpResponse = OAuth2CallbackView.adapter_view(Exchange)(request)
    return response


urlpatterns = [
    path("oidc", begin, name="oidc-begin"),
    re_path("^(?P<provider_id>oidc)/return$", finish, name="openid_connect_callback"),  # the name is allauth's
]
