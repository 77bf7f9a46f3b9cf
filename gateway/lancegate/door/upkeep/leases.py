"""Leases: a reader's word that it still needs a version, which a vacuum then spares."""

from datetime import timedelta
from uuid import UUID

from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.door.access.tables import OpenTable
from lancegate.records.upkeep.models import Lease

SECONDS = 3600


def hold(table: OpenTable, name: UUID) -> None:
    """Take or renew the caller's lease of this name, on the handle's version."""
    table.expect(Action.SELECT)
    now = timezone.now()
    Lease.objects.filter(expires_at__lt=now).delete()
    held = {"branch": table.branch or "", "version": table.version, "expires_at": now + timedelta(seconds=SECONDS)}
    Lease.objects.update_or_create(held, table_id=table.id, user=table.caller.user, name=name)


def release(table: OpenTable, name: UUID) -> None:
    table.expect(Action.SELECT)
    Lease.objects.filter(table_id=table.id, user=table.caller.user, name=name).delete()


def versions(table: OpenTable) -> set[int]:
    """Those of the handle's line that somebody holds."""
    live = Lease.objects.filter(table_id=table.id, branch=table.branch or "", expires_at__gte=timezone.now())
    return set(live.values_list("version", flat=True))
