"""``POST /hooks/ID``. The trigger's secret is the only credential."""

from uuid import UUID

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt

from lancegate.core.errors import InvalidInput, LancegateError, TooLarge
from lancegate.records.jobs import owners
from lancegate.services.automation import triggers
from lancegate.services.people import sign_in


@csrf_exempt
def receive(request: HttpRequest, trigger_id: UUID) -> JsonResponse:
    if request.method != "POST":
        return JsonResponse(InvalidInput("A trigger takes only POST.").body(), status=405, headers={"Allow": "POST"})
    try:
        job = triggers.receive(trigger_id, _arrival(request))
    except LancegateError as error:
        challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
        return JsonResponse(error.body(), status=error.status, headers=challenge)
    status = {
        "id": job.id,
        "kind": job.kind,
        "table": str(owners.shown_ref(job)),
        "state": job.state,
        "progress": {"stage": job.stage, "fraction": job.fraction},
    }
    # The sender is not the job's requester, and is told no more than a reader of the table.
    return JsonResponse(status | {"options": None, "result": None, "error": None}, status=202)


def _arrival(request: HttpRequest) -> triggers.Arrival:
    try:
        body = request.body
    except RequestDataTooBig as error:
        raise TooLarge(f"The body is over {settings.MAX_JSON_BYTES} bytes (LANCEGATE_MAX_JSON_BYTES).") from error
    headers = {name.lower(): value for name, value in request.headers.items()}
    return triggers.Arrival(headers, body, sign_in.client_address(request))
