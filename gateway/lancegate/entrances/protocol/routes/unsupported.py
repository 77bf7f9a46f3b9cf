"""The operations of the Namespace spec that this server leaves out, each with the reason."""

from typing import NoReturn

from lancegate.core.errors import Unsupported
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.routing import Route

_PATHS = {
    "transactions: each write is one commit": ["/v1/transaction/{id}/alter", "/v1/transaction/{id}/describe"],
    "managed versioning: a table's own files record its versions": [
        "/v1/table/{id}/version/create",
        "/v1/table/{id}/version/delete",
        "/v1/table/version/batch-create",
        "/v1/table/batch-commit",
    ],
}


def _refusal(what: str, path: str) -> Route:
    def unsupported(call: Call) -> NoReturn:
        raise Unsupported(f"This server does not support {what}.")

    return Route("POST", path, unsupported)


routes = [_refusal(what, path) for what, paths in _PATHS.items() for path in paths]
