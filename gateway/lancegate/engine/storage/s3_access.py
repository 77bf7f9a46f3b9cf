"""How a store is reached. boto3 and Lance each have a client, and both must sign, address and retry alike."""

import base64
import functools
import hashlib
import ipaddress
import logging
import os
import random
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from lancegate.engine.storage.s3_gate import Gate, gate_of

if TYPE_CHECKING:
    from boto3 import Session
    from mypy_boto3_s3 import S3Client

FAILING_ATTEMPTS = 6  # while a store answers that it is failing or busy, with up to 3 s of pauses in all
SILENT_ATTEMPTS = 2
_FIRST_PAUSE_SECONDS = 0.1
_BUSY = {"RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded"}
_HOST_LABEL = re.compile(r"[a-z0-9-]+")
_MACHINES_TOKEN = "_LANCEGATE_SESSION_TOKEN"


def hide_session_tokens() -> None:
    """Hides session tokens in the environment from Lance, which sends one along with any keys and has no off switch.

    The machine's own token is kept under another name, for this process and its children.
    """
    if token := os.environ.pop("AWS_SESSION_TOKEN", None):
        os.environ[_MACHINES_TOKEN] = token
    for name in os.environ:
        if name.lower() in ("aws_session_token", "aws_token", "session_token", "token"):
            os.unsetenv(name)  # which leaves it in ``os.environ``


hide_session_tokens()


def is_s3(uri: str) -> bool:
    return uri.startswith("s3://")


def bucket_and_key(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


@dataclass(frozen=True, slots=True)
class S3Access:
    """No endpoint means AWS, and no keys mean the machine's own credentials."""

    endpoint: str | None = None
    region: str = "us-east-1"
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    path_style: bool = True
    timeout_seconds: float = 4
    recheck_seconds: float = 0.9  # for how long the blob route trusts an open version

    @property
    def gate(self) -> Gate:
        return gate_of(self.endpoint or self.region)

    def addressing(self, bucket: str) -> str:
        """The addressing style. It is "path" for a dotted bucket, which no certificate covers, or an IP endpoint."""
        if self.path_style or not _HOST_LABEL.fullmatch(bucket):
            return "path"
        try:
            ipaddress.ip_address(urlsplit(self.endpoint or "").hostname or "")
        except ValueError:
            return "virtual"
        return "path"

    def session(self) -> "Session":
        import boto3

        logging.getLogger("botocore").setLevel(logging.WARNING)  # below that, it logs signed headers and credentials
        return boto3.Session(region_name=self.region, **self._credentials())

    def client_options(self, uri: str) -> dict[str, str]:
        """The storage options that any Lance, the server's or a client's, needs to reach this URI."""
        bucket = bucket_and_key(uri)[0]
        is_virtual = self.addressing(bucket) == "virtual"
        options = {"aws_region": self.region, "aws_virtual_hosted_style_request": str(is_virtual).lower()}
        if self.endpoint:
            url = urlsplit(self.endpoint.rstrip("/"))
            # Unlike boto3, Lance expects the bucket in the host's name already.
            url = url._replace(netloc=f"{bucket}.{url.netloc}") if is_virtual else url
            options |= {"aws_endpoint": url.geturl(), "allow_http": str(url.scheme == "http").lower()}
        return options | self._credentials()

    def lance_options(self, uri: str) -> dict[str, str]:
        """Storage options for the server's own Lance, which takes from the environment whatever they leave unset."""
        silence = self.timeout_seconds * 5  # the read timeout also covers sending one part of an upload
        options = self.client_options(uri) | {
            "aws_skip_signature": "false",
            "connect_timeout": f"{self.timeout_seconds * 1000:.0f}ms",
            "read_timeout": f"{silence * 1000:.0f}ms",
            "download_retry_count": "1",
            # Lance makes four rounds of these retries, with pauses. No retry begins after the retry timeout, so a slow
            # failure is retried and a silent store is not.
            "client_max_retries": "2",
            "client_retry_timeout": str(int(silence)),
        }
        return options | ({"aws_endpoint_url_s3": options["aws_endpoint"]} if self.endpoint else {})

    def _credentials(self) -> dict[str, Any]:
        """The credentials to pass to a client. Empty if each client is to find the machine's own."""
        names = "aws_access_key_id", "aws_secret_access_key"
        if self.access_key and self.secret_key:
            return dict(zip(names, (self.access_key, self.secret_key), strict=True))
        found = {name: os.environ.get(name.upper()) for name in names}
        found["aws_session_token"] = os.environ.get(_MACHINES_TOKEN)
        return found if all(found.values()) else {}


def connect(session: "Session", service: Any, endpoint: str | None, seconds: float, **settings: Any) -> Any:
    """A client that retries by ``_pause``. ``seconds`` is how long it waits for a connection, and for an answer."""
    from botocore.config import Config

    settings = {"connect_timeout": seconds, "read_timeout": seconds, "retries": {"total_max_attempts": 1}, **settings}
    client = session.client(service, endpoint_url=endpoint, config=Config(**settings))
    client.meta.events.register("needs-retry", _pause)
    return client


@functools.lru_cache(64)
def s3_client(access: S3Access, addressing: str, silence_seconds: float) -> "S3Client":
    client: S3Client = connect(
        access.session(),
        "s3",
        access.endpoint,
        access.timeout_seconds,
        read_timeout=silence_seconds,
        max_pool_connections=64,
        s3={"addressing_style": addressing},
        request_checksum_calculation="when_required",  # many stores know nothing of AWS's newer checksums
        response_checksum_validation="when_required",
    )
    # Our uploads are small, and some stores hang on a connection whose body was announced and then not wanted.
    client.meta.events.register("before-sign.s3", lambda request, **_: request.headers.__delitem__("Expect"))
    client.meta.events.register("before-call.s3", _stay_in_region)
    for operation in ("DeleteObjects", "PutObject", "UploadPart"):
        client.meta.events.register(f"before-call.s3.{operation}", _add_md5)
    return client


def is_passing_failure(status: int, code: str | None) -> bool:
    return status == 429 or (status >= 500 and status != 501) or code in _BUSY


def _pause(response: Any, attempts: int, request_dict: dict[str, Any], **_: Any) -> float | None:
    """Seconds of exponential backoff before the next attempt, or None to give up. boto3's own rules would retry a
    silent store as often as a busy one."""
    if response is None:
        context = request_dict["context"]
        context["silences"] = context.get("silences", 0) + 1
        goes_on = context["silences"] < SILENT_ATTEMPTS
    else:
        goes_on = is_passing_failure(response[0].status_code, response[1].get("Error", {}).get("Code"))
    if goes_on and attempts < FAILING_ATTEMPTS:
        return random.uniform(0.5, 1) * _FIRST_PAUSE_SECONDS * 2.0 ** (attempts - 1)
    return None


def _stay_in_region(context: dict[str, Any], **_: Any) -> None:
    """Stops boto3 following a redirect to another region. Lance does not, so a wrong region must fail here too."""
    context.setdefault("s3_redirect", {})["redirected"] = True


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    """Adds Content-MD5, the only checksum that older stores know. Bulk deletes and object-lock writes need one."""
    body, digest = params["body"], hashlib.md5(usedforsecurity=False)
    if isinstance(body, bytes):
        digest.update(body)
    else:
        start = body.tell()
        while piece := body.read(2**20):
            digest.update(piece)
        body.seek(start)
    params["headers"]["Content-MD5"] = base64.b64encode(digest.digest()).decode()
