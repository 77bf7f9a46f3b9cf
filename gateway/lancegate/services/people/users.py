"""Users and groups."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.records import row_states
from lancegate.records.iam.models import Group, User
from lancegate.records.iam.statements import Effect
from lancegate.services.naming import all_named, check_name, named, save_new
from lancegate.services.people.iam_changes import recorded

_ATTRIBUTE = re.compile(r"[\w:./-]{1,100}")


def list_users(caller: Caller) -> QuerySet[User]:
    decisions.require_to_look(caller, Action.MANAGE_IAM, "list users")
    return User.objects.prefetch_related("groups").order_by("name")


def get_user(caller: Caller, name: str) -> User:
    if name != caller.user:
        decisions.require_to_look(caller, Action.MANAGE_IAM, f"read the user {name}")
    return named(User, name)


def create_user(
    caller: Caller,
    name: str,
    *,
    attributes: Mapping[str, object] | None = None,
    groups: Sequence[str] = (),
    password: str | None = None,
    is_admin: bool = False,
) -> User:
    """Groups that do not exist yet are made. With no password, the user can only come in with a key."""
    event = decisions.require_to_manage(caller, f"create the user {name}")
    user = User(name=name, attributes=checked_attributes(attributes or {}), is_admin=is_admin)
    set_password(user, password)
    with recorded(event, User, name):
        save_new(user)
        user.groups.set(_groups(groups))
    return user


def change_user(
    caller: Caller,
    name: str,
    *,
    attributes: Mapping[str, object] | None = None,
    groups: Sequence[str] | None = None,
    password: str | None = None,
    is_admin: bool | None = None,
    is_active: bool | None = None,
    revoke_keys: bool = False,
) -> User:
    """A new password, or disabling the user, ends their sessions. Their keys stay unless they are revoked."""
    event = decisions.require_to_manage(caller, f"change the user {name}")
    user = named(User, name)
    if name == caller.user:
        same_groups = groups is None or set(groups) == {group.name for group in user.groups.all()}
        if not same_groups or attributes not in (None, user.attributes) or is_admin not in (None, user.is_admin):
            refuse_own_change(caller)
    changes = {"is_admin": is_admin, "is_active": is_active}
    changed: dict[str, object] = {field: value for field, value in changes.items() if value is not None}
    if attributes is not None:
        changed["attributes"] = checked_attributes(attributes)
    if is_active not in (None, user.is_active):
        changed["session_generation"] = user.session_generation + 1
    if password is not None:
        set_password(user, password)
        changed["password"] = user.password
    for field, value in changed.items():
        setattr(user, field, value)
    with _keeping_an_admin(event, name):
        row_states.check_unchanged(caller, user)
        user.save(update_fields=list(changed))
        if groups is not None:
            user.groups.set(_groups(groups))
        if revoke_keys:
            user.keys.all().delete()
    return user


def delete_user(caller: Caller, name: str) -> None:
    event = decisions.require_to_manage(caller, f"delete the user {name}")
    with _keeping_an_admin(event, name):
        row_states.delete_unchanged(caller, named(User, name))


def set_password(user: User, password: str | None, field: str = "password") -> None:
    try:
        if password is not None:
            validate_password(password, user)
    except ValidationError as error:
        raise InvalidInput(" ".join(error.messages), field=field) from error
    user.set_password(password)


def list_groups(caller: Caller) -> QuerySet[Group]:
    decisions.require_to_look(caller, Action.MANAGE_IAM, "list groups")
    return Group.objects.prefetch_related("users").order_by("name")


def get_group(caller: Caller, name: str) -> Group:
    decisions.require_to_look(caller, Action.MANAGE_IAM, f"read the group {name}")
    return named(Group, name)


def create_group(caller: Caller, name: str, *, users: Sequence[str] = ()) -> Group:
    event = decisions.require_to_manage(caller, f"create the group {name}")
    if caller.user in users:
        refuse_own_change(caller)
    group = Group(name=name)
    with recorded(event, Group, name):
        save_new(group)
        group.users.set(all_named(User, users, "users"))
    return group


def change_group(caller: Caller, name: str, *, users: Sequence[str]) -> Group:
    event = decisions.require_to_manage(caller, f"change the group {name}")
    group = named(Group, name)
    if (caller.user in users) != group.users.filter(name=caller.user).exists():
        refuse_own_change(caller)
    # Changes to users take this lock too, since they also set groups.
    with locks.hold("admins"), recorded(event, Group, name):
        row_states.check_unchanged(caller, group)
        named(Group, name, to_change=True).users.set(all_named(User, users, "users"))
    return group


def delete_group(caller: Caller, name: str) -> None:
    event = decisions.require_to_manage(caller, f"delete the group {name}")
    group = named(Group, name)
    if group.users.filter(name=caller.user).exists():
        refuse_own_change(caller)
    with locks.hold("admins"), recorded(event, Group, name):
        for policy in group.exempt_from.order_by("name"):
            if any(each["effect"] == Effect.ALLOW for each in policy.statements):
                raise Conflict(f"Its members would gain what the policy {policy.name!r} allows. Change that first.")
        row_states.delete_unchanged(caller, group)


def refuse_own_change(caller: Caller) -> None:
    decisions.refuse(caller, Action.MANAGE_IAM, None, "Nobody may change their own groups, attributes or role.")


@contextmanager
def _keeping_an_admin(event: int, name: str) -> Iterator[None]:
    with locks.hold("admins"), recorded(event, User, name):
        yield
        if not User.objects.filter(is_admin=True, is_active=True).exists():
            raise Conflict("The last admin cannot be removed, disabled or demoted. Make another admin first.")


def _groups(names: Sequence[str]) -> list[Group]:
    for name in names:
        check_name(name, "group")
    return [Group.objects.get_or_create(name=name)[0] for name in names]


def checked_attributes(attributes: Mapping[str, object]) -> dict[str, object]:
    for name, value in attributes.items():
        if name == "name" or not _ATTRIBUTE.fullmatch(name):
            message = f"{name!r} cannot name an attribute. Use letters, digits and _ - : . /, and not 'name'."
            raise InvalidInput(message, field="attributes")
        if not all(map(_is_simple, value if isinstance(value, list) else [value])):
            message = f"The attribute {name!r} must be a string, a number, a boolean or a list of those."
            raise InvalidInput(message, field="attributes")
    return dict(attributes)


def _is_simple(value: object) -> bool:
    if isinstance(value, str):
        return "\0" not in value
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
