"""Makes a write once, however often a client that missed the reply sends it again.

Its reply is kept. In case it breaks off before that, the database is first told that a commit is pending, and the
commit names the request. A repeat, or a vacuum that would remove the evidence, looks it up.
"""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import DatabaseError
from django.db.models import QuerySet
from django.utils import timezone

from lancegate.catalog.models import Receipt
from lancegate.core import locks
from lancegate.core.errors import Conflict, Forbidden, InvalidInput
from lancegate.door import commits, writes
from lancegate.door.tables import OpenTable
from lancegate.door.writes import Written
from lancegate.engine import requests

logger = logging.getLogger(__name__)

Reply = dict[str, Any]


@dataclass
class _Request:
    identify: Callable[[], str]
    held: ExitStack = field(default_factory=ExitStack)
    digest: str | None = None  # from when it may write


@dataclass
class _Repeated(Exception):
    receipt: Receipt


_request: ContextVar[_Request | None] = ContextVar("request", default=None)


def once(identify: Callable[[], str], write: Callable[[], Reply], lost_reply: Callable[[Written], Reply]) -> Reply:
    """``identify`` gives a digest of the caller and the whole request.

    It is asked only when the write takes its table's turn, so an upsert to the log, being safe to repeat, is free.
    """
    request = _Request(identify)
    with request.held:
        request.held.callback(_request.reset, _request.set(request))
        try:
            reply = write()
        except _Repeated as repeat:
            return dict(repeat.receipt.reply or lost_reply(Written(**repeat.receipt.written or {})))
        except (InvalidInput, Forbidden):
            if request.digest is not None:
                with suppress(DatabaseError):
                    Receipt.objects.filter(digest=request.digest).delete()
            raise
        if request.digest is not None:
            try:
                Receipt(request.digest, reply, timezone.now()).save()
            except DatabaseError as error:
                logger.warning("A write stands, but its reply cannot be kept for a repeat: %s", error)
        return reply


def begin(table: OpenTable, *, names_request: bool) -> None:
    """In the table's turn, before it changes. Lance takes no properties for a change of schema."""
    if (request := _request.get()) is None or request.digest is not None:
        return
    digest = request.identify()
    request.held.enter_context(locks.hold(f"receipts {table.id}"))  # it outlasts the turn, until the reply is kept
    receipt = Receipt.objects.filter(digest=digest).first()
    if receipt is not None and receipt.version_before is not None:
        table = _look_up(table, receipt)
        receipt = Receipt.objects.filter(digest=digest).first()
    if receipt is not None and receipt.version_before is None:
        raise _Repeated(receipt)
    if receipt is not None:
        raise Conflict(
            "This request was interrupted as it committed, and the versions that would tell whether it took effect are "
            "gone. Look at the table before you send it under another x-request-id."
        )
    if names_request:
        Receipt.objects.create(digest=digest, table_id=table.id, branch=table.branch, version_before=table.version)
        request.held.callback(requests.current.reset, requests.current.set(digest))
    request.digest = digest


def _look_up(table: OpenTable, receipt: Receipt) -> OpenTable:
    if table._snapshot.location.s3 is not None and receipt.version_before == table.version:
        # The first try's commit may still be on its way to the store. An empty one takes the version that it asks for.
        with writes.start_edit(table) as edit:
            edit.commit_nothing(table.caller.user)
        table = commits.latest(table)
    _settle(table, _pending(table).filter(digest=receipt.digest))
    return table


def settle(table: OpenTable) -> None:
    """In the table's turn: look up the commits that were interrupted, while their versions are still there."""
    _settle(table, _pending(table).filter(version_before__lt=table.version))


def _pending(table: OpenTable) -> QuerySet[Receipt]:
    return Receipt.objects.filter(version_before__gte=0, table_id=table.id, branch=table.branch)


def _settle(table: OpenTable, pending: QuerySet[Receipt]) -> None:
    """A receipt whose commit is found keeps the outcome, and one whose commit never happened goes."""
    if not (before := {digest: version or 0 for digest, version in pending.values_list("digest", "version_before")}):
        return
    found, left = requests.committed_after(table._snapshot, min(before.values()))
    for digest, version in before.items():
        if digest in found:
            pending.filter(digest=digest).update(written=found[digest], version_before=None)
        elif left.issuperset(range(version + 1, table.version + 1)):
            pending.filter(digest=digest).delete()


def remove_expired() -> None:
    Receipt.objects.filter(created_at__lt=timezone.now() - timedelta(seconds=settings.REPLAY_SECONDS)).delete()
