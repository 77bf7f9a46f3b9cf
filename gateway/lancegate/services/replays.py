"""Makes a write once, however often a client that missed the reply sends it again."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone

from lancegate.catalog.models import Receipt
from lancegate.core import locks
from lancegate.core.caller import Caller
from lancegate.door import decisions

logger = logging.getLogger(__name__)

REPLAY = "data:Replay"  # only a label in the audit log


def once(caller: Caller, digest: str, write: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """``digest`` must cover the caller and the whole request. A repeat waits for the first to end."""
    with locks.hold(f"request {digest[:3]}"):  # shared, as each name leaves a file behind
        if receipt := Receipt.objects.filter(digest=digest).first():
            decisions.note_read(caller, REPLAY, None, "the reply to a repeated write")
            return dict(receipt.reply)
        reply = write()
        if reply.get("version") != 0:  # an upsert that is in no version yet can safely be made again
            try:
                Receipt.objects.create(digest=digest, reply=reply)
            except DatabaseError:
                logger.exception("A write stands, but its reply cannot be kept for a repeat")
        return reply


def remove_expired() -> None:
    Receipt.objects.filter(created_at__lt=timezone.now() - timedelta(seconds=settings.REPLAY_SECONDS)).delete()
