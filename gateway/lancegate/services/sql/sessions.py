"""A SQL session's settings, which decide how short names resolve and where writes go."""

from collections.abc import Callable
from uuid import UUID, uuid5

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import BranchNotFound, InvalidInput
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import listings
from lancegate.door.versions import references
from lancegate.records.catalog import registry
from lancegate.records.iam.models import User
from lancegate.records.iam.principals import scoped_key
from lancegate.records.sql.models import Place, Staging

MAX_NAME_LENGTH = 200


def own_name(caller: Caller, session: str) -> str:
    """The name under which the session is stored. A scoped key's sessions are separate from its owner's."""
    if not 0 < len(session) <= MAX_NAME_LENGTH or "\0" in session:
        raise InvalidInput(f"A session is named by 1 to {MAX_NAME_LENGTH} characters.", field="session")
    return uuid5(UUID(key_id), session).hex if (key_id := scoped_key(caller)) else session


def staging_branch(caller: Caller, session: str | None) -> str | None:
    return None if session is None else Staging.branch_of(caller.user, own_name(caller, session))


def place_of(caller: Caller, session: str | None, given: NamespaceRef) -> NamespaceRef:
    """The namespace for short names. A USE holds until a request's default differs from the one sent with the USE."""
    given = registry.with_default(given)
    return given if session is None else place_used(caller, own_name(caller, session), given)


def place_used(caller: Caller, session: str, given: NamespaceRef) -> NamespaceRef:
    """``session`` is as ``own_name`` gives it, here and in ``use`` and ``reset``."""
    rows = Place.objects.filter(user__name=caller.user, session=session, instead_of=str(given))
    used = rows.values_list("namespace", flat=True).first()
    return given if used is None else NamespaceRef.parse(used)


def use(caller: Caller, session: str, given: NamespaceRef, wanted: NamespaceRef) -> NamespaceRef:
    """A catalog stands for its default namespace."""
    wanted = listings.meant_namespace(caller, wanted)
    listings.namespace_properties(caller, wanted)
    place = registry.with_default(wanted)
    values = {"instead_of": str(registry.with_default(given)), "namespace": str(place)}
    Place.objects.update_or_create(values, user=User.objects.get(name=caller.user), session=session)
    return place


def reset(caller: Caller, session: str) -> None:
    for model in (Place, Staging):
        model.objects.filter(user__name=caller.user, session=session).delete()


def table_named(caller: Caller, place: NamespaceRef, parts: tuple[str, ...]) -> TableRef:
    *outer, name = parts
    if outer:
        named = NamespaceRef(*((outer[0], tuple(outer[1:])) if len(outer) > 1 else (place.catalog, tuple(outer))))
        place = listings.meant_namespace(caller, named)
    return TableRef(place.catalog, place.path, name)


def open_staged(caller: Caller, ref: TableRef, branch: str | None, opened: Callable[[At], OpenTable]) -> OpenTable:
    """Open the table where the session writes: on main, or on its staging branch, which is made on first use."""
    try:
        return opened(At(branch=branch))
    except BranchNotFound:
        main = open_table(caller, ref, Action.BRANCH, detail="create a staging branch")
        references.create_branch(main, str(branch), exist_ok=True)
        return opened(At(branch=branch))
