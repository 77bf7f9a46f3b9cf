"""Limits that an admin sets for a user, or for each member of a group."""

from collections.abc import Mapping

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.guards import State
from lancegate.door.access import decisions
from lancegate.records.iam import limits
from lancegate.records.iam.models import Group, User
from lancegate.services.naming import named
from lancegate.services.people.iam_changes import recorded

Holder = type[User] | type[Group]


def state_of(own: Mapping[str, float]) -> State:
    return State("limits", dict(own))


def get(caller: Caller, model: Holder, name: str) -> dict[str, float]:
    decisions.require_to_look(caller, Action.MANAGE_IAM, f"read the limits of {name}")
    return dict(_row(model, name).limits)


def replace(caller: Caller, model: Holder, name: str, wanted: Mapping[str, float | None]) -> dict[str, float]:
    event = decisions.require_to_manage(caller, f"set the limits of the {model.__name__.lower()} {name}")
    own = checked(wanted)
    with recorded(event, model, name):
        row = _row(model, name)
        caller.expects.check(state_of(row.limits))
        row.limits = own
        row.save(update_fields=["limits"])
    return own


def _row(model: Holder, name: str) -> User | Group:
    return named(User, name) if model is User else named(Group, name)


def checked(wanted: Mapping[str, float | None]) -> dict[str, float]:
    """The limits in their stored form, without those that are not set. None may be above the server's own."""
    own, highest = {name: value for name, value in wanted.items() if value is not None}, vars(limits.of_server())
    for name, value in own.items():
        if name not in highest:
            raise InvalidInput(f"There is no limit {name!r}. Use {', '.join(highest)}.", field=name)
        is_number = type(value) is int or (type(value) is float and name == "sql_seconds")
        if not (is_number and 0 < value <= highest[name]):
            raise InvalidInput(f"{name} must be above 0, and at most the server's own {highest[name]:.0f}.", field=name)
    return own
