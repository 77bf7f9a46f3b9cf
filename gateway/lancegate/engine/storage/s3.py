"""A table's files on S3."""

import functools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import lance
from lance.file import LanceFileSession

from lancegate.core.errors import TableUnreadable, Unavailable
from lancegate.engine.storage.files import FileFacts, Files
from lancegate.engine.storage.s3_access import S3Access, bucket_and_key, is_passing_failure, s3_client

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


_CONNECTIONS = lance.Session(0, 0)
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)  # Lance escapes any other, and would ask for another object
_REGION = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,61}[A-Za-z0-9]")
_PAGE = 1000
_BRIEF_BYTES = 2**18
_WORKING_SECONDS = 120  # a store says nothing while it copies, or deletes many objects
_ABSENT = {"404", "NoSuchKey", "NotFound"}
_MISDIRECTED = {"400", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion"}
_TAKEN = {"PreconditionFailed", "ConditionalRequestConflict"}
_REFUSALS = {
    "InvalidAccessKeyId": ("The store does not know this access key.", "s3.accessKey"),
    "SignatureDoesNotMatch": ("The store does not accept this secret key.", "s3.secretKey"),
    "NotFound": ("The endpoint does not answer as S3 does.", "s3.endpoint"),
    "NoSuchBucket": ("The store has no such bucket.", "root"),
    "AuthorizationHeaderMalformed": ("The bucket is in another region.", "s3.region"),
    "PermanentRedirect": ("The endpoint is for another region than the bucket's.", "s3.endpoint"),
    "AccessDenied": ("The store does not allow these keys to do that.", "s3.accessKey"),
    "403": ("The store does not allow these keys to do that.", "s3.accessKey"),
}


class StoreRefused(TableUnreadable):
    """The store answered with an error. Its message is dropped, as that may quote the access key."""

    def __init__(self, reason: str, region: str | None = None) -> None:
        """``region`` is the bucket's, if the request was made for another."""
        message, field = _REFUSALS.get(reason, (f"The store refused the request ({reason[:60]}).", "s3.endpoint"))
        if region:
            message, field = f"The bucket is in the region {region}. Give that as s3.region.", "s3.region"
        super().__init__(message)
        self.reason, self.setting, self.region = reason, field, region


@functools.lru_cache(4096)
def _lance_client(access: S3Access, folder: str) -> LanceFileSession:
    """A cached Lance client with retries off and a short timeout. Lance tries each read four times regardless."""
    patience = {
        "read_timeout": f"{access.timeout_seconds * 500:.0f}ms",
        "download_retry_count": "0",
        "client_max_retries": "0",
        "lance_aimd_max_retries": "0",
    }
    return LanceFileSession(quote(folder, safe=":/"), access.lance_options(folder) | patience, session=_CONNECTIONS)


class S3Files(Files):
    """Raises Unavailable if the store is down or slow, and StoreRefused if it says no."""

    def __init__(self, root: str, access: S3Access) -> None:
        super().__init__(root)
        self._access = access
        self._bucket, self._prefix = bucket_and_key(root)

    def _key(self, path: str) -> str:
        return "/".join(filter(None, (self._prefix, path)))

    def _inside(self, folder: str) -> str:
        return f"{key}/" if (key := self._key(folder)) else ""

    def _client(self, silence: float | None = None) -> "S3Client":
        return s3_client(self._access, self._access.addressing(self._bucket), silence or self._access.timeout_seconds)

    @contextmanager
    def _asking(self, *, is_brief: bool = True, silence: float | None = None) -> Iterator["S3Client"]:
        client = self._client(silence)
        from botocore.exceptions import BotoCoreError, ClientError, ConnectTimeoutError, ReadTimeoutError

        gate = self._access.gate
        try:
            with gate.passage(is_brief=is_brief and not silence):
                yield client
        except ClientError as error:
            reason = error.response.get("Error", {}).get("Code") or "no reason"
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if reason in _ABSENT:
                raise FileNotFoundError("There is no such object") from None
            if is_passing_failure(status, reason):
                raise Unavailable(f"The catalog's store is failing (HTTP {status}). Try again.") from None
            raise StoreRefused(reason, self._other_region(error.response)) from None
        except BotoCoreError as error:
            if isinstance(error, ConnectTimeoutError | ReadTimeoutError):
                gate.shut(self._is_silent)
            raise Unavailable(f"The catalog's store does not answer ({type(error).__name__}). Try again.") from None

    def _other_region(self, reply: Any) -> str | None:
        named = reply.get("Error", {}).get("Region") or reply["ResponseMetadata"]["HTTPHeaders"].get(
            "x-amz-bucket-region"
        )
        is_misdirected = reply["ResponseMetadata"]["HTTPStatusCode"] < 400 or reply["Error"].get("Code") in _MISDIRECTED
        return named if is_misdirected and named != self._access.region and _REGION.fullmatch(named or "") else None

    def _is_silent(self) -> bool:
        from botocore.exceptions import ConnectTimeoutError, ReadTimeoutError

        try:
            self._client().head_object(Bucket=self._bucket, Key=self._key("_"))
        except Exception as error:  # any other failure is quick, and so holds no thread
            return isinstance(error, ConnectTimeoutError | ReadTimeoutError)
        return False

    def _pages(self, folder: str, **options: Any) -> Iterator[Any]:
        while True:
            try:
                with self._asking(is_brief=options.get("MaxKeys", _PAGE) < _PAGE) as client:
                    page = client.list_objects_v2(Bucket=self._bucket, Prefix=self._inside(folder), **options)
            except FileNotFoundError:  # S3 lists a missing prefix as empty, so this must not pass for "no tables"
                raise StoreRefused("NotFound") from None
            yield page
            if not page.get("IsTruncated"):
                return
            options |= {"ContinuationToken": page["NextContinuationToken"], "MaxKeys": _PAGE}

    def facts(self, path: str) -> FileFacts | None:
        with suppress(FileNotFoundError), self._asking() as client:
            head = client.head_object(Bucket=self._bucket, Key=self._key(path))
            return FileFacts(head["ContentLength"], head["LastModified"].timestamp(), head["ETag"])
        return None

    def exists(self, path: str = "") -> bool:
        is_folder = next(self.walk(path, first_page=1), None) is not None
        return is_folder or (bool(path) and self.facts(path) is not None)

    def names(self, folder: str = "") -> list[str]:
        start, names = len(self._inside(folder)), []
        for page in self._pages(folder, Delimiter="/"):
            names += [each["Prefix"][start:-1] for each in page.get("CommonPrefixes", ())]
            names += [each["Key"][start:] for each in page.get("Contents", ())]
        return list(filter(None, names))

    def folders(self, folder: str = "") -> list[str]:
        start, pages = len(self._inside(folder)), self._pages(folder, Delimiter="/")
        names = (each["Prefix"][start:-1] for page in pages for each in page.get("CommonPrefixes", ()))
        return sorted(filter(None, names))

    def walk(self, folder: str = "", *, first_page: int = _PAGE) -> Iterator[tuple[str, FileFacts]]:
        """Yields the files in the order of their names."""
        start = len(self._inside(folder))
        for page in self._pages(folder, MaxKeys=first_page):
            for each in page.get("Contents", ()):
                if not each["Key"].endswith("/"):  # some tools mark folders with such keys
                    yield each["Key"][start:], FileFacts(each["Size"], each["LastModified"].timestamp(), each["ETag"])

    def holds(self, folder: str, suffix: str) -> bool:
        return any(path.endswith(suffix) and "/" not in path for path, _ in self.walk(folder, first_page=2))

    def read(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError), self._asking(is_brief=False) as client:
            return client.get_object(Bucket=self._bucket, Key=self._key(path))["Body"].read()
        return None

    def read_range(self, path: str, start: int, length: int, *, mark: str | None = None) -> bytes:
        """With a ``mark``, a file that has been written anew counts as absent."""
        if not length:
            return b""
        options: dict[str, Any] = {"Range": f"bytes={start}-{start + length - 1}"} | ({"IfMatch": mark} if mark else {})
        try:
            with self._asking(is_brief=length <= _BRIEF_BYTES) as client:
                return client.get_object(Bucket=self._bucket, Key=self._key(path), **options)["Body"].read()
        except StoreRefused as error:
            if error.reason == "InvalidRange":
                return b""
            if error.reason == "PreconditionFailed":
                raise FileNotFoundError("The object changed after it was checked") from None
            raise

    def read_part(self, start: int, length: int) -> bytes:
        """Reads a range of the object at the root. It tries Lance's client, which takes far less CPU, and falls back to
        boto3, which alone tells why a call fails."""
        (folder, _, name), began = self._root.rpartition("/"), time.monotonic()
        if _PLAIN_NAME.fullmatch(name):
            with suppress(OSError, ValueError), self._access.gate.passage(is_brief=length <= _BRIEF_BYTES):
                began = time.monotonic()
                return _lance_client(self._access, folder).read_range(name, start, length)
        if time.monotonic() - began > 2 * self._access.timeout_seconds:
            self._access.gate.shut(self._is_silent)
        return self.read_range("", start, length)

    def is_read_by_lance(self, name: str) -> bool:
        """Whether Lance's client can read this file, which must be directly in the root and not empty."""
        with suppress(OSError, ValueError):
            uri, options = quote(self._root, safe=":/"), self._access.lance_options(self._root)
            return bool(LanceFileSession(uri, options).read_range(name, 0, 1))
        return False

    def create(self, path: str, content: bytes) -> bool:
        try:
            with self._asking() as client:
                client.put_object(Bucket=self._bucket, Key=self._key(path), Body=content, IfNoneMatch="*")
        except StoreRefused as error:
            if error.reason in _TAKEN:
                return False
            raise
        return True

    def replace(self, path: str, content: bytes) -> None:
        with self._asking(silence=_WORKING_SECONDS) as client:
            client.put_object(Bucket=self._bucket, Key=self._key(path), Body=content)

    def keeps_old_versions(self) -> bool | None:
        with suppress(StoreRefused, FileNotFoundError), self._asking() as client:
            return bool(client.get_bucket_versioning(Bucket=self._bucket).get("Status"))
        return None

    def copy(self, source_uri: str, path: str) -> None:
        bucket, key = bucket_and_key(source_uri)
        with self._asking(silence=_WORKING_SECONDS) as client:
            from boto3.s3.transfer import TransferConfig

            in_parts = TransferConfig(multipart_threshold=2**28, multipart_chunksize=2**28)
            client.copy({"Bucket": bucket, "Key": key}, self._bucket, self._key(path), Config=in_parts)

    def put_file(self, source: Path, path: str) -> None:
        with source.open("rb") as file, self._asking(silence=_WORKING_SECONDS) as client:
            client.upload_fileobj(file, self._bucket, self._key(path))

    def delete(self, *paths: str) -> None:
        for path in paths:
            with suppress(FileNotFoundError), self._asking() as client:
                client.delete_object(Bucket=self._bucket, Key=self._key(path))

    def delete_folder(self, folder: str = "") -> None:
        for page in self._pages(folder):
            if objects := [{"Key": each["Key"]} for each in page.get("Contents", ())]:
                with self._asking(silence=_WORKING_SECONDS) as client:
                    batch: Any = {"Objects": objects, "Quiet": True}
                    failures = client.delete_objects(Bucket=self._bucket, Delete=batch).get("Errors")
                if failures:
                    raise StoreRefused(failures[0].get("Code", "no reason"))
