"""Forwards each seal's records and checkpoint, in order and at least once.

The destinations are settings and not database rows, so that no admin's key can stop or redirect the forwarding.
"""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from lancegate.core.errors import LancegateError, Throttled
from lancegate.core.processes import locks
from lancegate.door.catalogs import backups
from lancegate.records.audit import sealing
from lancegate.records.audit.models import Forwarding, Seal
from lancegate.records.jobs import posting

logger = logging.getLogger(__name__)

SECONDS_AT_A_TIME = 60  # so that one destination's backlog does not delay the other


@dataclass(frozen=True)
class Destination:
    kind: str
    address: str
    send: Callable[[Seal, str], None]

    @property
    def progress(self) -> Forwarding:
        key = hashlib.sha256(self.address.encode()).hexdigest()
        return Forwarding.objects.filter(destination=key).first() or Forwarding(key)


def destinations() -> list[Destination]:
    every = [
        Destination("webhook", settings.AUDIT_WEBHOOK_URL, _post),
        Destination("archive", settings.AUDIT_ARCHIVE, _store),
    ]
    return [each for each in every if each.address]


def forward() -> None:
    for destination in destinations():
        with suppress(Throttled), locks.hold(f"audit {destination.kind}", 0):  # another machine may be sending
            _catch_up(destination)


def _catch_up(destination: Destination) -> None:
    progress, deadline = destination.progress, time.monotonic() + SECONDS_AT_A_TIME
    seals = Seal.objects.defer("entries").order_by("number")
    while time.monotonic() < deadline and (seal := seals.filter(number__gt=progress.seal).first()):
        after_id = seals.filter(number=seal.number - 1).values_list("last_id", flat=True).first() or 0
        batch = {
            "type": "audit.sealed",
            "checkpoint": sealing.checkpoint(seal),
            "records": list(map(_as_sent, sealing.records_between(after_id, seal.last_id))),
        }
        try:
            destination.send(seal, json.dumps(batch, default=str))
            progress.seal, progress.error = seal.number, ""
        except (posting.NotSent, LancegateError, OSError) as error:
            logger.warning("The audit log cannot be sent to its %s: %s", destination.kind, error)
            progress.error, deadline = str(error), 0
        progress.save()


def _as_sent(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"time": record["time"].isoformat(), "salt": record["salt"] and bytes(record["salt"]).hex()}


def _post(seal: Seal, body: str) -> None:
    headers = posting.signed_headers(settings.AUDIT_WEBHOOK_SECRET, seal.hash, body)
    status = posting.post(settings.AUDIT_WEBHOOK_URL, headers, body.encode(), is_trusted=True)
    if not 200 <= status < 300:
        raise posting.NotSent(f"The receiver answered {status}.")


def _store(seal: Seal, body: str) -> None:
    """Archive a seal. The file name has its hash, so that a resealed log adds files and overwrites none."""
    backups.write(backups.files_at(settings.AUDIT_ARCHIVE), f"{seal.number:012}-{seal.hash[:16]}.json", [body.encode()])
