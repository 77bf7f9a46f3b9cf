"""``POST /mcp``, and the OAuth metadata that tells a client where to sign in."""

from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path, reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe

from lancegate.core.errors import Forbidden, InvalidInput, LancegateError, NotFound, Unauthenticated
from lancegate.core.json_text import read_json_body
from lancegate.services.people import sign_in

WAY_IN = "mcp"


@csrf_exempt
def serve(request: HttpRequest) -> HttpResponse:
    """Answer an MCP request. It accepts an API key or a token, and never the console's cookie."""
    try:
        if (origin := request.headers.get("origin")) and urlsplit(origin).netloc != request.get_host():
            raise Forbidden("Pages of other sites may not call /mcp.")
        credentials = sign_in.request_credentials(request, with_cookie=False)
        caller = sign_in.authenticate(credentials, WAY_IN, sign_in.client_address(request))
        body = read_json_body(request.META["wsgi.input"])
    except Unauthenticated as error:
        return _refusal(error, {"WWW-Authenticate": _challenge(request)})
    except LancegateError as error:
        return _refusal(error)
    if request.method != "POST":  # there are no sessions, and so no stream to open or end
        return JsonResponse(InvalidInput("/mcp takes only POST.").body(), status=405, headers={"Allow": "POST"})

    from lancegate.entrances.mcp import server

    return server.answer(request, caller, body)


def _refusal(error: LancegateError, headers: dict[str, str] | None = None) -> JsonResponse:
    return JsonResponse(error.body(), status=error.status, headers=headers)


def _challenge(request: HttpRequest) -> str:
    if not settings.OIDC_ISSUER:
        return "Bearer"
    return f'Bearer resource_metadata="{request.build_absolute_uri(reverse("mcp-metadata"))}"'


@require_safe
def protected_resource(request: HttpRequest) -> JsonResponse:
    """The OAuth protected resource metadata of RFC 9728."""
    if not settings.OIDC_ISSUER:
        return _refusal(NotFound("Single sign-on is not set up here. Send an API key as the bearer token."))
    return JsonResponse(
        {
            "resource": request.build_absolute_uri(reverse("mcp")),
            "resource_name": "Lancegate",
            "authorization_servers": [settings.OIDC_ISSUER],
            "scopes_supported": settings.OIDC_SCOPES,
            "bearer_methods_supported": ["header"],
        }
    )


urlpatterns = [
    path("mcp", serve, name="mcp"),
    path(".well-known/oauth-protected-resource/mcp", protected_resource, name="mcp-metadata"),
    path(".well-known/oauth-protected-resource", protected_resource),
]
