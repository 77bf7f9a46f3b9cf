"""Sends what is due in the outbox. A delivery is made at least once, and keeps its ``webhook-id`` when repeated."""

import json
import logging
import threading
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.errors import Forbidden, Unauthenticated
from lancegate.door.access import decisions
from lancegate.records.jobs import owners, posting, states
from lancegate.records.jobs.models import Delivery
from lancegate.records.jobs.secrets import secret_of

logger = logging.getLogger(__name__)

WAY_IN = "webhook"
MAX_ATTEMPTS_KEPT = 50

_senders: dict[int, threading.Thread] = {}


def _due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(next_attempt_at__lte=timezone.now(), webhook__enabled=True)


def send_due() -> None:
    """Each webhook has a thread of its own, so that a slow receiver delays no other."""
    for webhook_id in [each for each, thread in _senders.items() if not thread.is_alive()]:
        del _senders[webhook_id]
    for webhook_id in set(_due().values_list("webhook_id", flat=True).distinct()) - _senders.keys():
        _senders[webhook_id] = threading.Thread(target=_send_all, args=[webhook_id], name="webhook", daemon=True)
        _senders[webhook_id].start()


def _send_all(webhook_id: int) -> None:
    try:
        while delivery := _due().filter(webhook_id=webhook_id).select_related("webhook").order_by("number").first():
            # Claim the delivery by postponing it. If this process dies, it becomes due again.
            later = timezone.now() + timedelta(seconds=4 * settings.WEBHOOK_TIMEOUT_SECONDS)
            if _due().filter(pk=delivery.pk).update(next_attempt_at=later):
                _attempt(delivery)
    except Exception:
        logger.exception("Cannot send to webhook number %s", webhook_id)
    finally:
        connection.close()


def _attempt(delivery: Delivery) -> None:
    time = timezone.now()
    status = error = None
    try:
        status = _send(delivery)
    except (posting.NotSent, Forbidden, Unauthenticated) as problem:
        error = states.storable(str(problem))
    if status is not None and not 200 <= status < 300:
        error = f"The receiver answered {status}." + (" Redirects are not followed." if status // 100 == 3 else "")
    attempts = [*delivery.attempts, {"time": time.isoformat(), "status": status, "error": error}]
    pauses = settings.WEBHOOK_RETRY_SECONDS[len(delivery.attempts) :]
    state, next_attempt_at = Delivery.Status.DELIVERED if error is None else Delivery.Status.FAILED, None
    if error is not None and pauses:
        state, next_attempt_at = Delivery.Status.PENDING, timezone.now() + timedelta(seconds=pauses[0])
    row = Delivery.objects.filter(pk=delivery.pk)
    row.update(state=state, next_attempt_at=next_attempt_at, attempts=attempts[-MAX_ATTEMPTS_KEPT:])


def _send(delivery: Delivery) -> int:
    webhook = delivery.webhook
    owner = owners.acting_as_owner(webhook, WAY_IN)
    decisions.require_to_look(owner, Action.MANAGE_CATALOGS, f"deliver to the webhook {webhook.name}")
    body = json.dumps(delivery.payload)
    headers = posting.signed_headers(secret_of(webhook), str(delivery.id), body)
    return posting.post(webhook.url, headers, body.encode())


def remove_expired() -> None:
    if settings.JOB_RETENTION_DAYS:
        expired = Delivery.objects.filter(created_at__lt=timezone.now() - timedelta(days=settings.JOB_RETENTION_DAYS))
        while Delivery.objects.filter(pk__in=expired.values("pk")[:5000]).delete()[0]:
            pass
