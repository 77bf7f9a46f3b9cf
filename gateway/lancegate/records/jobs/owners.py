"""Resolves the owner and the table of a job, schedule, trigger or webhook. Both are held by id, never by name."""

from uuid import UUID

from lancegate.core.caller import SYSTEM_USER, Caller
from lancegate.core.errors import TableNotFound, Unauthenticated
from lancegate.core.names import TableRef
from lancegate.core.processes import changes
from lancegate.records.catalog.models import Table
from lancegate.records.iam.models import User
from lancegate.records.iam.principals import scoped_key
from lancegate.records.jobs.models import Order, Owned


@changes.cached_until_change
def user_id(name: str) -> UUID | None:
    if name == SYSTEM_USER:
        return None
    found = User.objects.filter(name=name).values_list("id", flat=True).first()
    if found is None:
        raise Unauthenticated(f"The user {name!r} has been removed.")
    return found


def _key_id(caller: Caller) -> UUID | None:
    return UUID(key_id) if (key_id := scoped_key(caller)) else None


def owns(caller: Caller, thing: Owned) -> bool:
    """Whether the caller owns ``thing``. A scoped key owns only what it saved itself."""
    return thing.user_id == user_id(caller.user) and _key_id(caller) in (None, thing.key_id)


def give_to(caller: Caller, thing: Owned) -> None:
    thing.user, thing.user_id, thing.key_id = caller.user, user_id(caller.user), _key_id(caller)


def acting_as_owner(thing: Owned, way_in: str, address: str = "") -> Caller:
    if thing.user_id is None:
        return Caller(SYSTEM_USER, way_in, address)
    user = User.objects.filter(id=thing.user_id, is_active=True).first()
    if user is None:
        raise Unauthenticated(f"It acts as the user {thing.user!r}, who has been removed or disabled.")
    if thing.key_id is None:
        return Caller(user.name, way_in, address)
    key = user.keys.filter(id=thing.key_id).first()
    if key is None or key.is_expired:
        raise Unauthenticated(f"It acts with a scoped key of {thing.user!r}, which has expired or been revoked.")
    return Caller(user.name, way_in, address, str(key.id), key.expires_at)


@changes.cached_until_change
def name_now(table_id: UUID) -> str | None:
    return Table.objects.filter(id=table_id).values_list("full_name", flat=True).first()


def load_table_names(ids: set[UUID]) -> None:
    """Fill the cache behind ``name_now`` for these tables, so that they need no query each."""
    name_now.fill(lambda: dict.fromkeys(ids) | dict(Table.objects.filter(id__in=ids).values_list("id", "full_name")))


def present_ref(order: Order) -> TableRef | None:
    """The current name of the order's table. None if that table is gone, or is yet to be made."""
    name = order.table_id and name_now(order.table_id)
    return TableRef.parse(name) if name else None


def shown_ref(order: Order) -> TableRef:
    return present_ref(order) or TableRef.parse(order.table_name)


def target_ref(order: Order) -> TableRef:
    """The name of the table to act on. Raises TableNotFound if the table has been dropped."""
    if order.table_id is not None and present_ref(order) is None:
        raise TableNotFound(f"The table {order.table_name} has been dropped.")
    return shown_ref(order)
