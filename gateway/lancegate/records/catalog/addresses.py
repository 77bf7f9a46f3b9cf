"""Canonical forms of S3 URIs and service URLs. Checks for overlap compare these forms."""

import re
from urllib.parse import urlsplit

from lancegate.core.errors import InvalidInput
from lancegate.core.names import is_usable_part

S3 = "s3://"
AWS = "aws"
MAX_KEY_BYTES = 800  # S3 allows 1,024, and Lance's own file names need the rest

_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]")
_URL = re.compile(r"https?://(\[[0-9a-f:.]+\]|[\w-]{1,63}(\.[\w-]{1,63})*\.?)(:\d{1,5})?(/[\w.~/-]*)?", re.ASCII | re.I)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def s3_uri(text: str, field: str) -> str:
    """The canonical ``s3://bucket/prefix``, with no final slash.

    Whatever a client or a store might read as another place is refused. Errors do not quote the text, as people put
    keys into URIs.
    """
    scheme, _, rest = text.partition("://")
    bucket, *steps = rest.rstrip("/").split("/")
    if scheme.lower() not in ("s3", "s3a") or not _BUCKET.fullmatch(bucket):
        raise InvalidInput("Give the place as s3://bucket/prefix, with the bucket's name in lower case.", field=field)
    if not all(map(is_usable_part, steps)) or set(rest) & set("%?#") or rest != rest.strip():
        raise InvalidInput("A prefix on S3 may not hold %, ?, #, \\, // or a step that is . or ..", field=field)
    if len("/".join(steps).encode()) > MAX_KEY_BYTES:
        raise InvalidInput(f"A prefix on S3 may be at most {MAX_KEY_BYTES} bytes long.", field=field)
    return S3 + "/".join((bucket, *steps))


def bucket_of(uri: str) -> str:
    return S3 + uri.removeprefix(S3).partition("/")[0]


def is_within(uri: str, outer: str) -> bool:
    """Whether a path or URI is, or lies under, another. Both must be in canonical form."""
    return f"{uri}/".startswith(f"{outer.rstrip('/')}/")


def overlap(one: str, other: str) -> bool:
    return is_within(one, other) or is_within(other, one)


def service_url(text: str, field: str) -> str:
    try:
        if _URL.fullmatch(text) and (url := urlsplit(text)).port != 0:
            return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"
    except ValueError:
        pass
    raise InvalidInput(f"{field} must be an http:// or https:// URL, with no password or query in it.", field=field)


def store_name(endpoint: str | None) -> str:
    """A name that is equal for endpoints that are plainly one store. AWS's endpoints share one set of buckets."""
    url = urlsplit(endpoint or "")
    host = (url.hostname or "").rstrip(".")
    if not endpoint or host.endswith((".amazonaws.com", ".amazonaws.com.cn")):
        return AWS
    return f"{'localhost' if host in _LOOPBACK else host}:{'' if url.port in (None, 80, 443) else url.port}{url.path}"
