"""When a table needs upkeep, what is done about it, and whether that happens unattended."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.guards import State
from lancegate.core.names import TableRef
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import catalogs
from lancegate.door.upkeep import health
from lancegate.door.upkeep.vacuum import Retention
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Table
from lancegate.records.upkeep.models import Autopilot, Health
from lancegate.services.automation.kinds import read_options
from lancegate.services.upkeep.job_options import MAX_DAYS, Amount, whole_number


@dataclass(frozen=True)
class Policy:
    """The thresholds also decide a table's findings while autopilot is off."""

    enabled: bool = True
    all_tables: bool = False  # whether it also covers tables that only other programs write
    optimize: bool = True
    refresh_indexes: bool = True
    vacuum: bool = False

    small_fragments: int = 16
    deleted_percent: float = 10
    unindexed_rows: int = 10_000
    unindexed_percent: float = 10
    old_versions: int = 20
    reclaimable_bytes: int = 2**28

    target_rows_per_fragment: int | None = None
    older_than_days: float = 7
    retain_last: int = 1
    grace_minutes: float = 60

    source: str = "default"  # or "catalog" or "table"
    changed_by: str | None = None
    changed_at: datetime | None = None

    @property
    def retention(self) -> Retention:
        return Retention(self.older_than_days, self.retain_last, self.grace_minutes)

    @property
    def state(self) -> State:
        return State("autopilot", replace(self, changed_at=None))

    def as_for(self, table: Table) -> "Policy":
        """The policy in force for this table.

        A catalog's policy skips tables that only other programs write, unless ``all_tables`` is set.
        """
        is_covered = self.source == "table" or self.all_tables or table.is_written_here
        return self if is_covered else replace(self, enabled=False)

    def options_for(self, kind: str) -> dict[str, Any]:
        if kind == "optimize" and self.target_rows_per_fragment:
            return {"target_rows_per_fragment": self.target_rows_per_fragment}
        return dict(vars(self.retention)) if kind == "vacuum" else {}


class PolicyChange(serializers.Serializer[Any]):
    enabled = serializers.BooleanField(required=False)
    all_tables = serializers.BooleanField(required=False)
    optimize = serializers.BooleanField(required=False)
    refresh_indexes = serializers.BooleanField(required=False)
    vacuum = serializers.BooleanField(required=False)
    small_fragments = whole_number(1)
    deleted_percent = Amount(100)
    unindexed_rows = whole_number(1, 2**53)
    unindexed_percent = Amount(100)
    old_versions = whole_number(1)
    reclaimable_bytes = whole_number(1, 2**53)
    target_rows_per_fragment = serializers.IntegerField(
        required=False, allow_null=True, min_value=1, max_value=2**31 - 1
    )
    older_than_days = Amount(MAX_DAYS)
    retain_last = whole_number(1)
    grace_minutes = Amount(MAX_DAYS * 24 * 60)


class Policies:
    """Stored policies, read in one query."""

    def __init__(self, among: Q | None = None) -> None:
        rows = list(Autopilot.objects.select_related("catalog").filter(among or Q()))
        self._of_tables = {row.table_id: _policy(row) for row in rows if row.table_id}
        self._of_catalogs = {row.catalog.name: _policy(row) for row in rows if row.catalog}

    def of(self, table_id: UUID | None, catalog: str) -> Policy:
        return (table_id and self._of_tables.get(table_id)) or self._of_catalogs.get(catalog) or Policy()


def _policy(row: Autopilot) -> Policy:
    source = "table" if row.table_id else "catalog"
    # A policy that was saved without ``all_tables`` covers every table.
    settings: dict[str, Any] = {"all_tables": row.enabled} | row.settings
    return Policy(row.enabled, **settings, source=source, changed_by=row.changed_by, changed_at=row.changed_at)


def in_force(table_id: UUID | None, catalog: str) -> Policy:
    among = Q(catalog__name=catalog)
    return Policies(among | Q(table_id=table_id) if table_id else among).of(table_id, catalog)


def of_table(table: OpenTable) -> Policy:
    health.expect_visible(table)
    return _as_for(table)


def _as_for(table: OpenTable) -> Policy:
    policy, record = in_force(table.id, table.ref.catalog), registry.find_table(table.ref)
    return policy.as_for(record) if record else policy


def change_for_table(caller: Caller, ref: TableRef, changes: Mapping[str, Any]) -> Policy:
    """Change the table's own policy, which starts as a copy of the inherited one.

    A policy can vacuum, so the caller must be unrestricted.
    """
    table = open_table(caller, ref, Action.MAINTAIN, unrestricted=True, detail="change autopilot")
    with locks.hold("autopilot settings"), transaction.atomic():
        return _save(caller, _as_for(table), changes, table_id=table.id)


def reset_for_table(caller: Caller, ref: TableRef) -> None:
    """Follow the catalog again."""
    table = open_table(caller, ref, Action.MAINTAIN, unrestricted=True, detail="reset autopilot")
    with locks.hold("autopilot settings"):
        caller.expects.check(_as_for(table).state)
        Autopilot.objects.filter(table_id=table.id).delete()
    _measure_again(Q(table_id=table.id))


def of_catalog(caller: Caller, name: str) -> Policy:
    return in_force(None, catalogs.describe(caller, name).name)


def change_for_catalog(caller: Caller, name: str, changes: Mapping[str, Any]) -> Policy:
    """Setting ``enabled`` to true also sets ``all_tables``, unless that is given."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"change autopilot of the catalog {name}")
    changes = {"all_tables": True, **changes} if changes.get("enabled") else changes
    with locks.hold("autopilot settings"), transaction.atomic():
        return _save(caller, in_force(None, name), changes, catalog_id=registry.get_catalog(name).pk)


def _save(caller: Caller, before: Policy, changes: Mapping[str, Any], **owner: Any) -> Policy:
    """Every value is stored, so that a later release's defaults never change what is deleted."""
    caller.expects.check(before.state)
    policy = replace(before, **read_options(PolicyChange, dict(changes)))
    settings = {name: getattr(policy, name) for name in map(str, PolicyChange().fields)}
    values = {"enabled": settings.pop("enabled"), "settings": settings, "changed_by": caller.user}
    row, _ = Autopilot.objects.update_or_create(**owner, defaults=values)
    _measure_again(Q(table_id=row.table_id) if row.table_id else Q(table__catalog_id=row.catalog_id))
    return _policy(row)


def _measure_again(among: Q) -> None:
    now = timezone.now()
    Health.objects.filter(among).update(expires_at=now, rests_until=now)
