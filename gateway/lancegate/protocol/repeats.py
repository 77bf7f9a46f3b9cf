"""Knows a write that is sent again by its ``x-request-id``."""

import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

from lancegate.protocol.calls import Call
from lancegate.services import replays

Write = Callable[[Call], dict[str, Any]]


def replayed(write: Write) -> Write:
    """The whole request must match, so that a proxy or a script that reuses an id loses no write."""

    @functools.wraps(write)
    def handle(call: Call) -> dict[str, Any]:
        request_id = call.header("x-request-id")
        if not request_id:
            return write(call)
        digest = hashlib.sha256(
            json.dumps([call.caller.user, request_id, call.database, call.request.get_full_path()]).encode()
        )
        call.file.seek(0)
        while piece := call.file.read(2**20):
            digest.update(piece)
        return replays.once(call.caller, digest.hexdigest(), lambda: write(call))

    return handle
