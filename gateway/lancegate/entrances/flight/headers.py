"""Keeps the headers of each Flight call for the code that answers it."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pyarrow import flight

HEADERS = "headers"


class Headers(flight.ServerMiddleware):  # type: ignore[misc]
    def __init__(self, headers: Mapping[str, list[str]]) -> None:
        self.values = {name: values[-1] for name, values in headers.items()}
        scheme, _, token = self.values.get("authorization", "").partition(" ")
        self.password = None
        if scheme.lower() == "basic":
            with suppress(ValueError):
                self.password = base64.b64decode(token + "==").decode().partition(":")[2]

    def sending_headers(self) -> dict[str, str]:
        """A driver that signs in with a name and a password, here the API key, goes on with the token it is given."""
        is_sendable = self.password and self.password.isascii() and self.password.isprintable()
        return {"authorization": f"Bearer {self.password}"} if is_sendable else {}


class KeepHeaders(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def start_call(self, info: Any, headers: Mapping[str, list[str]]) -> Headers:
        return Headers(headers)
