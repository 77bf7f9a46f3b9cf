"""Leases, by which a reader keeps a version from being vacuumed."""

from datetime import timedelta
from uuid import UUID

from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.versions import Point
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


def points(table: OpenTable) -> set[Point]:
    """The versions with a live lease, on main or any branch."""
    live = Lease.objects.filter(table_id=table.id, expires_at__gte=timezone.now())
    return {Point(branch or None, version) for branch, version in live.values_list("branch", "version")}
