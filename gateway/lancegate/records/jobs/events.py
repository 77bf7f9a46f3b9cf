"""Puts events in the outbox of every webhook that asked for them."""

from django.utils import timezone

from lancegate.core.names import NamePattern, TableRef
from lancegate.records.jobs.models import Delivery, Event, Webhook


def emit(event: Event, table: TableRef, **data: str | int | None) -> None:
    """Call it once the thing has happened. ``data`` holds names and numbers, never a cell's value."""
    payload = {"type": event.value, "timestamp": timezone.now().isoformat(), "data": {"table": str(table), **data}}
    Delivery.objects.bulk_create(Delivery(webhook=each, event=event, payload=payload) for each in _asking(event, table))


def is_wanted(event: Event, table: TableRef) -> bool:
    return bool(_asking(event, table))


def _asking(event: Event, table: TableRef) -> list[Webhook]:
    return [
        webhook
        for webhook in Webhook.objects.filter(enabled=True)
        if event in webhook.events and any(NamePattern.parse(text).matches(table.parts) for text in webhook.tables)
    ]
