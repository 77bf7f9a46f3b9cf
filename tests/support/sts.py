"""moto's S3 and STS, behind a relay that holds each session to its policy, as moto itself does not."""

import json
import os
import re
from contextlib import contextmanager
from datetime import UTC, datetime
from unittest import mock
from urllib.parse import parse_qsl, unquote

import pytest

from tests.support.relay import Relay, s3_error
from tests.support.s3 import Store

ROLE = "arn:aws:iam::123456789012:role/lake"


def _matches(pattern, text):
    """As IAM's wildcards do. A policy variable is taken to match anything."""
    pieces = re.split(r"(\*|\?|\$\{.*?\})", pattern)
    wild = (re.escape(each) if at % 2 == 0 else "." if each == "?" else ".*" for at, each in enumerate(pieces))
    return re.fullmatch("".join(wild), text, re.DOTALL) is not None


def allows(policy, action, resource, prefix="", now=None):
    def holds(operator, values):
        if operator == "StringLike":
            return any(_matches(each, prefix) for each in values["s3:prefix"])
        assert operator == "DateLessThan"
        return (now or datetime.now(UTC)) < datetime.fromisoformat(values["aws:CurrentTime"])

    return any(
        statement["Effect"] == "Allow"
        and any(_matches(each, action) for each in statement["Action"])
        and _matches(statement["Resource"], f"arn:aws:s3:::{resource}")
        and all(holds(*each) for each in statement.get("Condition", {}).items())
        for statement in json.loads(policy)["Statement"]
    )


class Guard(Relay):
    """``sessions`` has the parameters of each AssumeRole, by the session token that it gave."""

    def __init__(self, endpoint):
        super().__init__(endpoint)
        self.store, self.sessions, self.is_careless = Store(self.url), {}, False

    def pass_on(self, request):
        token = request.headers.get("x-amz-security-token")
        if token is None and f"Credential={self.store.access_key}/" not in request.headers.get("Authorization", ""):
            return s3_error(403, "AccessDenied")
        if token is not None and not self.is_careless and not self._is_allowed(request, self.sessions[token]["Policy"]):
            return s3_error(403, "AccessDenied")
        answer = super().pass_on(request)
        if is_for_sts(request):
            self.sessions[re.search("<SessionToken>(.*?)<", answer[2].decode())[1]] = dict(
                parse_qsl(request.body.decode())
            )
        return answer

    def _is_allowed(self, request, policy):
        resource, query = unquote(request.path).strip("/"), request.query
        if "/" in resource:
            verb = {"GET": "Get", "HEAD": "Get", "PUT": "Put", "POST": "Put", "DELETE": "Delete"}[request.method]
            return allows(policy, f"s3:{verb}Object", resource)
        if "delete" in query:
            keys = re.findall("<Key>(.*?)</Key>", request.body.decode())
            return all(allows(policy, "s3:DeleteObject", f"{resource}/{key}") for key in keys)
        return request.method == "GET" and allows(policy, "s3:ListBucket", resource, query.get("prefix", ""))


def is_for_sts(request):
    return request.path == "/" and request.method == "POST"


@contextmanager
def guarded_moto():
    moto = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    try:
        with Guard(f"http://127.0.0.1:{moto.get_host_and_port()[1]}") as guard:
            guard.store.client.create_bucket(Bucket=guard.store.bucket)
            with mock.patch.dict(os.environ, guard.store.environment):
                yield guard
    finally:
        moto.stop()
