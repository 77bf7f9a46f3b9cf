"""The stock clients send a write again when they miss its reply, with the same ``x-request-id``."""

import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

from lancegate.door import receipts
from lancegate.door.writes import Written
from lancegate.protocol.calls import Call

Write = Callable[[Call], dict[str, Any]]


def replayed(write: Write) -> Write:
    """The whole request must match, so that a proxy or a script that reuses an id loses no write."""

    @functools.wraps(write)
    def handle(call: Call) -> dict[str, Any]:
        if not call.header("x-request-id"):
            return write(call)
        return receipts.once(lambda: _digest(call), lambda: write(call), _lost_reply)

    return handle


def _digest(call: Call) -> str:
    head = [call.caller.user, call.header("x-request-id"), call.database, call.request.get_full_path()]
    digest, position = hashlib.sha256(json.dumps(head).encode()), call.file.tell()
    call.file.seek(0)
    while piece := call.file.read(2**20):
        digest.update(piece)
    call.file.seek(position)  # the write may have begun to read its rows
    return digest.hexdigest()


def _lost_reply(written: Written) -> dict[str, Any]:
    """The counts under every name that a route gives them. Clients pass over those that they do not expect."""
    return {
        "version": written.version,
        "num_inserted_rows": written.inserted,
        "num_deleted_rows": written.deleted,
        "num_rows": written.inserted + written.updated,
        **dict.fromkeys(("num_updated_rows", "rows_updated", "updated_rows"), written.updated),
    }
