"""The Python client. It needs only httpx and PyArrow, and ``client/`` packages it without the server."""

from lancegate.client.blob_files import BlobFile
from lancegate.client.errors import BlobChanged, ClientError, JobFailed, RightsChanged, ServerError, Unreachable
from lancegate.client.loader import Loader
from lancegate.client.session import Session

__all__ = [
    "BlobChanged",
    "BlobFile",
    "ClientError",
    "JobFailed",
    "Loader",
    "RightsChanged",
    "ServerError",
    "Session",
    "Unreachable",
]
