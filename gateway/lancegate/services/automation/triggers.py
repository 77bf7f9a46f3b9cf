"""Jobs that another system queues by calling a URL. A delivery only says "now": its body is never read as input."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.utils.crypto import constant_time_compare
from standardwebhooks import Webhook, WebhookVerificationError

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, Forbidden, LancegateError, Throttled, Unauthenticated, Unavailable
from lancegate.core.processes import locks
from lancegate.records.audit import log
from lancegate.records.jobs import owners
from lancegate.records.jobs.models import IdempotencyRecord, Job, Trigger
from lancegate.records.jobs.secrets import renew, secret_of
from lancegate.services.automation import job_rules
from lancegate.services.automation.job_rules import JobOrder, RuleView

WAY_IN = "trigger"


@dataclass(frozen=True)
class Arrival:
    headers: Mapping[str, str]  # with names in lower case
    body: bytes
    address: str


def create_trigger(caller: Caller, name: str, *, job: JobOrder, enabled: bool = True) -> tuple[RuleView[Trigger], str]:
    """The trigger and its secret."""
    created = job_rules.save(caller, Trigger(name=name, enabled=enabled), job)
    return created, secret_of(created.rule)


def change_trigger(
    caller: Caller, name: str, *, job: JobOrder | None = None, enabled: bool | None = None
) -> RuleView[Trigger]:
    trigger = job_rules.to_edit(caller, Trigger, name, "change")
    trigger.enabled = trigger.enabled if enabled is None else enabled
    return job_rules.save(caller, trigger, job)


def renew_secret(caller: Caller, name: str) -> tuple[RuleView[Trigger], str]:
    trigger = job_rules.to_edit(caller, Trigger, name, "renew the secret of")
    return job_rules.view(caller, trigger), renew(caller, trigger)


def receive(trigger_id: uuid.UUID, arrival: Arrival) -> Job:
    trigger = _authenticate(trigger_id, arrival)
    if not trigger.enabled:
        raise Conflict("The trigger is switched off.")
    delivery_id = arrival.headers.get("webhook-id")
    if not delivery_id:
        return _fire(trigger, arrival)
    digest = hashlib.sha256(delivery_id.encode()).hexdigest()
    with locks.hold(f"trigger {trigger.id}"):
        record = trigger.idempotency_records.filter(digest=digest).first()
        if record is None:
            job = _fire(trigger, arrival)
            record, _ = IdempotencyRecord.objects.get_or_create(trigger=trigger, digest=digest, defaults={"job": job})
    return record.job


def _authenticate(trigger_id: uuid.UUID, arrival: Arrival) -> Trigger:
    trigger = Trigger.objects.filter(id=trigger_id).first()
    if trigger is not None:
        if _is_genuine(secret_of(trigger), arrival):
            return trigger
        sender, table = Caller("", WAY_IN, arrival.address), str(owners.shown_ref(trigger))
        log.record_reads([log.Entry(sender, Action.MAINTAIN, False, table, detail=f"bad delivery to {trigger.name}")])
    raise Unauthenticated(
        "Sign the delivery with the trigger's secret and a timestamp within 5 minutes of now, "
        "or send the secret as a bearer token."
    )


def _is_genuine(secret: str, arrival: Arrival) -> bool:
    scheme, _, token = arrival.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and constant_time_compare(token.strip(), secret):
        return True
    try:
        Webhook(secret).verify(arrival.body, dict(arrival.headers), json_parse=False)
    except WebhookVerificationError:
        return False
    return True


def _fire(trigger: Trigger, arrival: Arrival) -> Job:
    try:
        return job_rules.fire(trigger, arrival.address, timedelta(seconds=settings.TRIGGER_QUIET_SECONDS))
    except (Throttled, Unavailable):
        raise
    except LancegateError as error:
        # The sender is no user, and the reason may name policies and columns.
        kind = Forbidden if isinstance(error, Forbidden | Unauthenticated) else Conflict
        raise kind("The trigger's job cannot be queued. The trigger's last_error says why.") from error
