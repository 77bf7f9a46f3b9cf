"""Keeps the headers of each Flight call for the code that answers it."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pyarrow import flight

HEADERS = "headers"
_COOKIE, _SESSION_IN_TOKEN = "lancegate_session", "; session="


class Headers(flight.ServerMiddleware):  # type: ignore[misc]
    def __init__(self, headers: Mapping[str, list[str]]) -> None:
        self.values = {name: values[-1] for name, values in headers.items()}
        tokens = [each.partition(_SESSION_IN_TOKEN) for each in headers.get("authorization", [])]
        if tokens:  # prefer a token that the client has renewed to the one that we gave it
            self.values["authorization"] = min(reversed(tokens), key=lambda parts: bool(parts[1]))[0]
        cookies = (cookie.strip().partition("=") for each in headers.get("cookie", []) for cookie in each.split(";"))
        given = [value for name, _, value in cookies if name == _COOKIE] + [session for *_, session in tokens]
        self.session = next(filter(None, given), None)  # the session that we opened, if the client sent it back
        scheme, _, token = self.values.get("authorization", "").partition(" ")
        self.password = None
        if scheme.lower() == "basic":
            with suppress(ValueError):
                self.password = base64.b64decode(token + "==").decode().partition(":")[2]

    def opening(self, session: str) -> dict[str, str]:
        """The headers that hand a client its new session.

        JDBC keeps the cookie. ADBC does not, but adopts the new token.
        """
        token = f"Bearer {self.password}" if self.password else self.values.get("authorization", "Bearer -")
        sent = {"set-cookie": f"{_COOKIE}={session}", "authorization": f"{token}{_SESSION_IN_TOKEN}{session}"}
        return {name: value for name, value in sent.items() if value.isascii() and value.isprintable()}

    def sending_headers(self) -> dict[str, str]:
        """Give a driver that signed in with basic auth its password, which is the API key, as its bearer token."""
        is_sendable = self.password and self.password.isascii() and self.password.isprintable()
        return {"authorization": f"Bearer {self.password}"} if is_sendable else {}


class KeepHeaders(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def start_call(self, info: Any, headers: Mapping[str, list[str]]) -> Headers:
        return Headers(headers)
