"""What the client raises."""

from typing import Any

import httpx


class ClientError(Exception):
    """The base of every error of the client."""


class Unreachable(ClientError):
    """The server did not answer, or its answer was cut off."""


class ServerError(ClientError):
    """The server refused. ``status`` is the HTTP status and ``code`` the Lance Namespace code."""

    def __init__(self, message: str, status: int = 0, code: int | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class BlobChanged(ClientError):
    """The blob was replaced while it was being read, so the rest of the bytes that were started on are gone."""


class JobFailed(ClientError):
    """A job failed or was canceled."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        ending = "was canceled." if self.job["state"] == "canceled" else f"failed: {self.job['error']}"
        return f"The job {self.job['id']} {ending}"


def check(reply: httpx.Response) -> None:
    if reply.is_success:
        return
    reply.read()
    try:
        message, code = reply.json()["error"], reply.json()["code"]
    except (ValueError, KeyError, TypeError):
        raise _not_ours(reply) from None
    raise ServerError(message, reply.status_code, code)


def json_of(reply: httpx.Response) -> Any:
    try:
        return reply.json() if reply.content else None
    except ValueError:
        raise _not_ours(reply) from None


def _not_ours(reply: httpx.Response) -> ServerError:
    return ServerError(f"{reply.url} answered {reply.status_code}, and not as Lancegate does.", reply.status_code)
