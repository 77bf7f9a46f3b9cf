"""Where a table or a catalog's root is, in a folder or on S3: the only way to its files."""

import os
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

import lance

from lancegate.engine.storage import s3_probe
from lancegate.engine.storage.files import FileFacts as FileFacts
from lancegate.engine.storage.files import Files as Files
from lancegate.engine.storage.files import LocalFiles
from lancegate.engine.storage.s3 import S3Files
from lancegate.engine.storage.s3_access import S3Access as S3Access
from lancegate.engine.storage.s3_access import is_s3 as is_s3


def real(uri: str) -> str:
    return uri if is_s3(uri) else os.path.realpath(uri)


def from_lance(uri: str) -> str | None:
    """The path or S3 address that Lance means by a URI. None for any other kind."""
    if is_s3(uri):
        return unquote(uri).rstrip("/")
    parts = urlsplit(uri)
    if parts.scheme == "file" and parts.netloc in ("", "localhost"):
        return unquote(parts.path)
    return uri if uri.startswith("/") else None


@dataclass(frozen=True, slots=True)
class Location:
    """``uri`` is a path or ``s3://bucket/key``, with no slash at its end."""

    uri: str
    s3: S3Access | None = None

    def __post_init__(self) -> None:
        # Lance would otherwise try the machine's own credentials, which only an admin may choose.
        if self.s3 is None and is_s3(self.uri):
            raise ValueError(f"{self.uri} needs the settings of its store")

    def __truediv__(self, path: str) -> "Location":
        return self.at(path if path.startswith("/") or is_s3(path) else f"{self.uri}/{path}")

    def at(self, uri: str) -> "Location":
        """Another location, reached with the same credentials."""
        return Location(uri, self.s3 if is_s3(uri) else None)

    @property
    def files(self) -> Files:
        return LocalFiles(self.uri) if self.s3 is None else S3Files(self.uri, self.s3)

    @property
    def lance_uri(self) -> str:
        """What to give Lance, along with ``storage_options``. It takes a path as it is, and anything else as a URL."""
        return self.uri if self.s3 is None else quote(self.uri, safe=":/")

    @property
    def storage_options(self) -> dict[str, str]:
        """Options for Lance: the credentials on S3, and in a folder fsync, which Lance leaves off by default."""
        return {"local_fsync": "true"} if self.s3 is None else self.s3.lance_options(self.uri)

    def dataset(self, version: int | None = None) -> lance.LanceDataset:
        """The table that lies here, opened afresh: it shares no cache with the snapshots."""
        return lance.dataset(self.lance_uri, version=version, storage_options=self.storage_options)

    def probe(self, *, write: bool) -> bool:
        """Whether it can be written, if ``write`` asks. Raises InvalidInput, which says what is wrong, if a store
        cannot be listed or ignores the conditions that Lance's commits rest on. Nothing is left behind."""
        if self.s3 is None:
            return write and os.access(self.uri, os.W_OK)
        return s3_probe.is_writable(S3Files(self.uri, self.s3), write=write)
