"""Short-lived credentials that reach some prefixes of a store, and no more."""

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import Enum
from typing import TYPE_CHECKING, Any

from lancegate.core.errors import InvalidInput, TableUnreadable, Unavailable, Unsupported
from lancegate.engine.storage.s3_access import S3Access, bucket_and_key, connect, is_passing_failure
from lancegate.engine.storage.s3_gate import gate_of

if TYPE_CHECKING:
    from mypy_boto3_sts import STSClient

MAX_POLICY_LENGTH = 2048  # STS's own limit
# AWS has escapes for these. A store that does not know them would read a wildcard there, so none is written.
_SPECIAL = re.compile(r"[*?$]")


class Reach(Enum):
    READ = ("s3:GetObject",)
    WRITE = (*READ, "s3:PutObject", "s3:AbortMultipartUpload")
    DELETE = (*WRITE, "s3:DeleteObject")


@dataclass(frozen=True, slots=True)
class Role:
    arn: str
    store: S3Access  # whose credentials assume it
    sts_endpoint: str | None = None

    @property
    def endpoint(self) -> str | None:
        """The STS endpoint, or None for AWS's default. Other stores serve STS at their S3 endpoint."""
        is_aws = re.search(r"\.amazonaws\.com(\.cn)?(:\d+)?$", self.store.endpoint or "")
        return self.sts_endpoint or (None if is_aws else self.store.endpoint)

    @property
    def partition(self) -> str:
        named = self.arn.split(":")[1]
        return named if re.fullmatch(r"aws[a-z-]*", named) else "aws"


@dataclass(frozen=True, slots=True)
class Lease:
    store: S3Access
    token: str = field(repr=False)
    ends: datetime

    def storage_options(self, uri: str) -> dict[str, str]:
        """Storage options for a client's Lance. Timeouts are left to the client."""
        options = self.store.client_options(uri)
        return options | {"aws_session_token": self.token, "expires_at_millis": str(int(self.ends.timestamp() * 1000))}


def session_policy(
    role: Role, uri: str, reach: Reach, sources: Sequence[str] = (), ends: datetime | None = None
) -> str:
    """A policy that allows ``reach`` under ``uri`` and reading under ``sources``, and nothing after ``ends``."""
    for place in (uri, *sources):
        if _SPECIAL.search(place) or not bucket_and_key(place)[1]:
            raise Unsupported(
                "No credentials are vended for a location that holds *, ? or $, or is a whole bucket, as they would "
                "reach other tables. With vend_credentials false, you get the location alone."
            )
    arn = f"arn:{role.partition}:s3:::"
    until = {"DateLessThan": {"aws:CurrentTime": f"{ends.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"}} if ends else {}

    def allow(actions: Sequence[str], resource: str, condition: dict[str, Any]) -> dict[str, Any]:
        statement: dict[str, Any] = {"Effect": "Allow", "Action": actions, "Resource": arn + resource}
        return statement | ({"Condition": condition} if condition else {})

    statements, listed = [], dict[str, list[str]]()
    for place, allowed in ((uri, reach), *((source, Reach.READ) for source in sources)):
        bucket, key = bucket_and_key(place)
        statements.append(allow(allowed.value, f"{bucket}/{key}/*", until))
        listed.setdefault(bucket, []).append(f"{key}/*")
    for bucket, prefixes in listed.items():
        statements.append(allow(["s3:ListBucket"], bucket, {"StringLike": {"s3:prefix": prefixes}, **until}))
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))
    if len(policy) > MAX_POLICY_LENGTH:
        raise Unsupported(f"The location is too long for STS, whose policies hold {MAX_POLICY_LENGTH} characters.")
    return policy


@functools.lru_cache(64)
def _client(role: Role) -> "STSClient":
    client: STSClient = connect(role.store.session(), "sts", role.endpoint, role.store.timeout_seconds)
    return client


def assume(role: Role, user: str, policy: str, seconds: int) -> Lease:
    """Assumes the role, in a session named after the user for the store's log. STS's error messages are dropped, as
    they may quote a key."""
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError

    name = re.sub(r"[^\w+=,.@-]", "_", f"lancegate-{user}", flags=re.ASCII)[:64]
    try:
        client = _client(role)
        with gate_of(f"sts {role.endpoint or role.store.region}").passage(is_brief=True):
            reply = client.assume_role(RoleArn=role.arn, RoleSessionName=name, Policy=policy, DurationSeconds=seconds)
        given = reply["Credentials"]
        store = replace(role.store, access_key=given["AccessKeyId"], secret_key=given["SecretAccessKey"])
        return Lease(store, given["SessionToken"], given["Expiration"])
    except ClientError as error:
        reason = error.response.get("Error", {}).get("Code") or "no reason"
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        if is_passing_failure(status, reason):
            raise Unavailable(f"The catalog's STS is failing (HTTP {status}). Try again.") from None
        raise TableUnreadable(f"STS does not give the catalog its role ({reason[:60]}).", field="s3.roleArn") from None
    except BotoCoreError as error:
        raise Unavailable(f"The catalog's STS does not answer ({type(error).__name__}). Try again.") from None
    except (ResponseParserError, KeyError):
        raise TableUnreadable("The STS endpoint does not answer as STS does.", field="s3.stsEndpoint") from None


def probe(role: Role, root: str, seconds: int) -> None:
    """Raises InvalidInput unless the role can be assumed, and the store enforces session policies."""
    try:
        policy = session_policy(role, f"{root}/.lancegate-probe", Reach.READ)
        lease = assume(role, "probe", policy, seconds)
        # If anybody may list the root, a successful listing proves nothing.
        is_ignored = _may_list(role.store, lease, root) and not _may_list(role.store, None, root)
    except (TableUnreadable, Unavailable, Unsupported) as error:
        setting = "s3.stsEndpoint" if isinstance(error, Unavailable) else error.field or "s3.roleArn"
        raise InvalidInput(error.message.removesuffix(" Try again."), field=setting) from None
    if is_ignored:
        message = "The store ignores session policies, so credentials for one table would reach all of them."
        raise InvalidInput(message, field="s3.roleArn")


def _may_list(store: S3Access, lease: Lease | None, root: str) -> bool:
    import boto3
    from botocore import UNSIGNED
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, key = bucket_and_key(root)
    key_id, secret, token = (lease.store.access_key, lease.store.secret_key, lease.token) if lease else [None] * 3
    session = boto3.Session(key_id, secret, token, store.region)
    settings = {
        "s3": {"addressing_style": store.addressing(bucket)},
        "signature_version": "s3v4" if lease else UNSIGNED,
    }
    client = connect(session, "s3", store.endpoint, store.timeout_seconds, **settings)
    try:
        client.list_objects_v2(Bucket=bucket, Prefix=key and f"{key}/", MaxKeys=1)
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and error.response["ResponseMetadata"]["HTTPStatusCode"] in (401, 403):
            return False
        raise Unavailable("Cannot tell whether the store holds a session to its policy.") from None
    return True
