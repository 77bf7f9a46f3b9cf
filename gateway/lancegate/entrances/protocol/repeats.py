"""The stock clients send a write again when they miss its reply, with the same ``x-request-id``."""

import functools

from django.http import HttpResponseBase

from lancegate.core.caller import Caller
from lancegate.entrances.protocol import replies
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.routing import Handler
from lancegate.services.writes import repeated_requests


def replayed(write: Handler) -> Handler:
    """Make a write's handler idempotent, so that a retry gets the first reply. Use it on every route that writes."""

    @functools.wraps(write)
    def handle(call: Call) -> HttpResponseBase:
        def answer(caller: Caller) -> HttpResponseBase:
            call.caller = caller
            result = write(call)
            return result if isinstance(result, HttpResponseBase) else replies.json_reply(result or {})

        return repeated_requests.once(call.request, call.caller, answer)

    return handle
