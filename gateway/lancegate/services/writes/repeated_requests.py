"""Gives a repeated HTTP request its first reply: the same user, ``x-request-id`` and request write once."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cryptography.fernet import InvalidToken
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.crypto import salted_hmac

from lancegate.core.caller import Caller, RequestId
from lancegate.core.ciphers import cipher_for
from lancegate.core.processes import caches, locks
from lancegate.door.writes import idempotency
from lancegate.records.iam.principals import scoped_key

# The headers that change what a request does, or the form of its reply.
_HEADERS = ("x-request-id", "x-lancedb-database", "x-lancedb-database-prefix", "if-match", "if-none-match", "accept")
_COUNTS = re.compile(rb'\{(\s*"\w+":\s*(\d+|null|true|false),?)*\}')  # the reply to a plain write, which quotes no row


def once(
    request: HttpRequest,
    caller: Caller,
    handle: Callable[[Caller], HttpResponseBase],
    has_written: Callable[[], bool] = lambda: True,
    *,
    has_id_in_body: bool = False,
) -> HttpResponseBase:
    """``handle`` gets the caller with the request's id, which the commit path needs if the first try broke off.

    Only the reply to a write that succeeded is kept: a read is decided anew each time.
    """
    if not (has_id_in_body or request.headers.get("x-request-id")) or caller.viewed_by:
        return handle(caller)
    fingerprint = _fingerprint(request, caller)
    digest = _digest(fingerprint)
    # A reply may hold a secret that is shown only once, so it is encrypted with a key derived from the request.
    cipher = cipher_for("lancegate.reply-key", fingerprint)
    with locks.hold(f"request {digest}"):
        if sealed := idempotency.earlier_reply(digest):
            with suppress(InvalidToken):
                head, _, content = cipher.decrypt(sealed).partition(b"\n")
                return HttpResponse(content, **json.loads(head))
        with caches.noting_tables() as tables:
            response = handle(replace(caller, request=RequestId(digest)))
        if isinstance(response, HttpResponse) and response.status_code < 400 and has_written():
            head = json.dumps({"status": response.status_code, "headers": dict(response.items())}).encode()
            quoted = () if response.status_code == 204 or _COUNTS.fullmatch(response.content) else tables
            idempotency.keep_reply(digest, cipher.encrypt(head + b"\n" + response.content).decode(), quoted)
        return response


def identified(caller: Caller, *request: object) -> Caller:
    """The caller with a request id, for an entrance that stores no replies.

    ``request`` is the JSON values that identify the request.
    """
    return replace(caller, request=RequestId(_digest(json.dumps([_sender(caller), *request]).encode())))


def _sender(caller: Caller) -> str:
    """Whose request it is. A scoped key counts apart, so that it never gets a reply that was meant for its owner."""
    return scoped_key(caller) or caller.user


def _digest(fingerprint: bytes) -> str:
    """A keyed digest, as a request may hold a password."""
    return salted_hmac("lancegate.request-digest", fingerprint, algorithm="sha256").hexdigest()


def _fingerprint(request: HttpRequest, caller: Caller) -> bytes:
    """A hash of the whole request, not just its id, so that a proxy or a script that reuses an id loses no write."""
    head = [_sender(caller), request.method, request.get_full_path(), *map(request.headers.get, _HEADERS)]
    digest, body = hashlib.sha256(json.dumps(head).encode()), request.META["wsgi.input"]
    position = body.tell()
    body.seek(0)
    while piece := body.read(2**20):
        digest.update(piece)
    body.seek(position)
    return digest.digest()
