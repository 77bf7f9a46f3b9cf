"""Vends short-lived credentials for one table's files, to callers with no row filter or mask."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from cachetools.func import ttl_cache
from django.conf import settings
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.door.access import decisions, metadata
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import registering, reserving, stores
from lancegate.door.versions import protection
from lancegate.engine.storage import sts
from lancegate.engine.storage.sts import Reach
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Table
from lancegate.records.views import registry as views

StorageOptions = dict[str, str]

# A store cannot tell one kind of commit from another: whoever may put a manifest may do all of these.
_ROW_CHANGES = (Action.INSERT, Action.UPDATE, Action.DELETE)
_OTHER_CHANGES = (Action.ALTER_TABLE, Action.DROP_TABLE, Action.MAINTAIN, Action.BRANCH, Action.PUBLISH)

# Cached because every task of a Spark job asks. Each request is still authorized, which determines the session policy.
_assume = ttl_cache(1024, ttl=60)(sts.assume)


def for_table(table: OpenTable) -> StorageOptions | None:
    """None if the catalog has no role, or the caller may not know where the table is."""
    role = stores.role_of(table.record.catalog)
    if role is None or not table.sees_locations:
        return None
    return _vend(table.caller, role, table.record, _reach(table))


def for_declared(caller: Caller, ref: TableRef) -> StorageOptions | None:
    """Vend credentials for a table that has no version yet. Whoever may create it may write its first version."""
    record = registry.find_table(ref)
    if record is None or record.state != Table.State.DECLARED:
        return None
    role = stores.role_of(record.catalog)
    if role is None or not decisions.may(caller, Action.DIRECT_STORAGE, ref, unrestricted=True):
        return None
    may_write = not record.catalog.read_only and decisions.may(caller, Action.CREATE_TABLE, ref, unrestricted=True)
    return _vend(caller, role, record, Reach.WRITE if may_write else Reach.READ)


def declare_table(
    caller: Caller, ref: TableRef, location: str | None, properties: Mapping[str, str], *, vend: bool
) -> tuple[str, StorageOptions | None]:
    """Declare a table and vend credentials. If vending fails, the name is released so that the client can retry."""
    address = registering.declare_table(caller, ref, location, properties)
    try:
        return address, for_declared(caller, ref) if vend else None
    except BaseException:
        with reserving.holding_name(ref):
            reserving.withdraw(ref)
        raise


def _reach(table: OpenTable) -> Reach:
    caller, ref = table.caller, table.ref
    others = [decisions.evaluate(caller, action, ref) for action in _OTHER_CHANGES]
    if (
        not all(decisions.may(caller, action, ref, unrestricted=True) for action in _ROW_CHANGES)
        or any(each.statements and not each.is_unrestricted for each in others)  # a deny, a filter or a mask
        or _must_change_here(table)
    ):
        return Reach.READ
    return Reach.DELETE if decisions.may(caller, Action.MAINTAIN, ref, unrestricted=True) else Reach.WRITE


def _must_change_here(table: OpenTable) -> bool:
    """Whether direct commits are barred: the catalog is read-only, or they would bypass one of the server's steps.

    Those are the protection of main, a view's refresh, and the draining of fresh rows.
    """
    if table.record.catalog.read_only or protection.is_protected(table.id) or views.by_id(table.id):
        return True
    return metadata.main_has_write_spec(table)


def _vend(caller: Caller, role: sts.Role, record: Table, reach: Reach) -> StorageOptions:
    seconds, sources = settings.VENDED_CREDENTIALS_SECONDS, _open_sources(caller, record)
    # STS sessions last at least 15 minutes, so the session policy is what expires with the caller's own key.
    ends = caller.expires_at
    if ends is not None and ends > timezone.now() + timedelta(seconds=seconds):
        ends = None
    policy = sts.session_policy(role, record.uri, reach, [each.uri for each in sources], ends)
    for each, allowed in ((record, reach), *((source, Reach.READ) for source in sources)):
        detail = f"credentials to {allowed.name.lower()}"
        decisions.require(caller, Action.DIRECT_STORAGE, each.ref, unrestricted=True, detail=detail)
    lease = _assume(role, caller.user, policy, seconds)
    return replace(lease, ends=min(lease.ends, ends or lease.ends)).storage_options(record.uri)


def _open_sources(caller: Caller, record: Table) -> list[Table]:
    """The clone's sources that the caller may read directly. A prefix holds every version, so each is authorized."""
    sources = Table.objects.filter(clones__table=record, full_name__isnull=False).select_related("catalog")
    return [
        source
        for source in sorted(set(sources), key=str)
        if source.catalog.is_on_s3 and decisions.may(caller, Action.DIRECT_STORAGE, source.ref, unrestricted=True)
    ]
