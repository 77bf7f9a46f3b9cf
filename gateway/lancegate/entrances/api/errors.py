"""Gives every failure of the API one shape: ``{"error": "a sentence", "code": N}``."""

from typing import Any

from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions
from rest_framework.response import Response

from lancegate.core.errors import Forbidden, InvalidInput, LancegateError, NotFound
from lancegate.core.outages import known_cause


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    error = known_cause(error) or error
    if isinstance(error, LancegateError):
        return Response(
            error.body(), error.status, headers={"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
        )
    if isinstance(error, exceptions.APIException):
        kind = Forbidden if isinstance(error, exceptions.PermissionDenied) else InvalidInput
        return Response(kind(_sentence(error.detail)).body(), error.status_code)
    return None


def _sentence(detail: object) -> str:
    if isinstance(detail, dict):
        return " ".join(
            _sentence(problem) if name == "non_field_errors" else f"{name}: {_sentence(problem)}"
            for name, problem in detail.items()
        )
    return " ".join(map(_sentence, detail)) if isinstance(detail, list) else str(detail)


@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    error = NotFound(f"There is no route {request.path}. Routes have no trailing slash, and /api/v1/docs lists them.")
    return JsonResponse(error.body(), status=error.status)
