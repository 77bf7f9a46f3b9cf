"""What the client raises."""

from typing import Any

import httpx

MAX_RETRY_AFTER_SECONDS = 60


class ClientError(Exception):
    """The base of every error of the client."""


class Unreachable(ClientError):
    """The server did not answer, or its answer was cut off."""


class ServerError(ClientError):
    """The server refused. ``status`` is the HTTP status and ``code`` the Lance Namespace code."""

    def __init__(self, message: str, status: int = 0, code: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after = status, code, retry_after


class BlobChanged(ClientError):
    """The blob was replaced while it was being read, so the rest of the original is gone."""


class RightsChanged(ClientError):
    """A loader's caller lost the right to read, or has other row filters or masks than when it began."""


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
    raise ServerError(message, reply.status_code, code, retry_after(reply))


def retry_after(reply: httpx.Response) -> float:
    """The seconds to wait according to the Retry-After header, up to a cap. 0 if it gives none."""
    asked = reply.headers.get("retry-after", "")
    return min(float(asked), MAX_RETRY_AFTER_SECONDS) if asked.isdecimal() else 0


def json_of(reply: httpx.Response) -> Any:
    try:
        return reply.json() if reply.content else None
    except ValueError:
        raise _not_ours(reply) from None


def _not_ours(reply: httpx.Response) -> ServerError:
    message = f"{reply.url} answered {reply.status_code}, and not as Lancegate does."
    return ServerError(message, reply.status_code, None, retry_after(reply))
