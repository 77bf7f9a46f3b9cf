"""Outbound webhooks and their delivery log. All of it needs ``catalog:Manage``."""

import uuid
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, NotFound
from lancegate.core.names import NamePattern
from lancegate.door.access import decisions
from lancegate.records import row_states
from lancegate.records.jobs import owners, posting
from lancegate.records.jobs.models import Delivery, Event, Webhook
from lancegate.records.jobs.secrets import renew, secret_of
from lancegate.services.naming import check_name, named, taking, to_manage

MAX_PATTERNS = 100


def list_webhooks(caller: Caller) -> QuerySet[Webhook]:
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, "list webhooks")
    return Webhook.objects.order_by("name")


def get_webhook(caller: Caller, name: str) -> Webhook:
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS, f"read the webhook {name}")
    return named(Webhook, name)


def create_webhook(
    caller: Caller, name: str, *, url: str, events: Sequence[str], tables: Sequence[str] = ("*",), enabled: bool = True
) -> tuple[Webhook, str]:
    """The webhook, and the secret that signs its deliveries."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"create the webhook {name}")
    check_name(name, "webhook")
    webhook = Webhook(name=name, url=url, events=list(events), tables=list(tables), enabled=enabled)
    posting.check_url(url)
    _save(caller, webhook)
    return webhook, secret_of(webhook)


def change_webhook(caller: Caller, name: str, **changes: Any) -> Webhook:
    """``changes`` are any of ``url``, ``events``, ``tables`` and ``enabled``."""
    webhook = to_manage(caller, Webhook, name, "change")
    if "url" in changes:
        posting.check_url(changes["url"])
    vars(webhook).update(changes)
    _save(caller, webhook)
    return webhook


def renew_secret(caller: Caller, name: str) -> tuple[Webhook, str]:
    webhook = to_manage(caller, Webhook, name, "renew the secret of")
    return webhook, renew(caller, webhook)


def delete_webhook(caller: Caller, name: str) -> None:
    row_states.delete_unchanged(caller, to_manage(caller, Webhook, name, "delete"))


def list_deliveries(caller: Caller, name: str, state: str | None = None) -> QuerySet[Delivery]:
    deliveries = get_webhook(caller, name).deliveries.order_by("-number")
    return deliveries.filter(state=state) if state else deliveries


def redeliver(caller: Caller, name: str, delivery_id: uuid.UUID) -> Delivery:
    """Make one more attempt now."""
    found = to_manage(caller, Webhook, name, "redeliver to").deliveries.filter(id=delivery_id)
    if not found.update(state=Delivery.Status.PENDING, next_attempt_at=timezone.now()):
        raise NotFound(f"The webhook {name!r} has no delivery {delivery_id}.")
    return found.get()


def _save(caller: Caller, webhook: Webhook) -> None:
    if not webhook.events or not set(webhook.events) <= set(Event.values):
        raise InvalidInput(f"events: Give one or more of {', '.join(Event.values)}.", field="events")
    if not 0 < len(webhook.tables) <= MAX_PATTERNS:
        raise InvalidInput(f"tables: Give 1 to {MAX_PATTERNS} names or patterns, such as *.", field="tables")
    for text in webhook.tables:
        try:
            pattern = NamePattern.parse(text)
        except InvalidInput as error:
            raise InvalidInput(f"tables: {error.message}", field="tables") from error
        if not pattern.is_prefix and len(pattern.parts) < 3:
            raise InvalidInput(f"tables: {text!r} is not a full name, such as lance.public.docs.", field="tables")
    owners.give_to(caller, webhook)
    with taking(webhook.name, "webhook"):
        row_states.check_unchanged(caller, webhook)
        webhook.save()
