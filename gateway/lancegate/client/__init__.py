"""The Python client. It imports neither Django nor Lance."""

from lancegate.client.errors import BlobChanged, ClientError, JobFailed, ServerError, Unreachable
from lancegate.client.session import Session

__all__ = ["BlobChanged", "ClientError", "JobFailed", "ServerError", "Session", "Unreachable"]
