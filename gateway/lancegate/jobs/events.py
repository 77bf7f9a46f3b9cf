"""Puts events in the outbox of every webhook that asked for them."""

from django.utils import timezone

from lancegate.core.names import NamePattern, TableRef
from lancegate.jobs.models import Delivery, Event, Webhook

__all__ = ["Event", "emit"]


def emit(event: Event, table: TableRef, **data: str | int | None) -> None:
    """Call it once the thing has happened. ``data`` holds names and numbers, never a cell's value."""
    payload = {"type": event.value, "timestamp": timezone.now().isoformat(), "data": {"table": str(table), **data}}
    Delivery.objects.bulk_create(
        Delivery(webhook=webhook, event=event, payload=payload)
        for webhook in Webhook.objects.filter(enabled=True)
        if event in webhook.events and any(NamePattern.parse(text).matches(table.parts) for text in webhook.tables)
    )
