"""The state of a row that people edit, such as a user or a schedule, for ``core.guards``."""

from typing import Any

from django.db import models, transaction
from django.db.models.fields.related_descriptors import ManyToManyDescriptor
from django.db.models.query_utils import DeferredAttribute

from lancegate.core.caller import Caller
from lancegate.core.guards import State

# The server changes these by itself, as it does each field whose name ends in _at.
_BOOKKEEPING = frozenset(
    {
        "last_login",
        "misfits",
        "dropped_namespaces",
        "last_job_id",
        "last_error",
        "end_offsets",
        "error",
        "error_since",
        "revision",
    }
)
_MEMBERS = ("users", "groups", "except_groups")


def _kind(row: models.Model) -> str:
    return type(row).__name__.lower()


def state_of(row: models.Model) -> State:
    """The state of a row's editable fields and its users and groups. Its kind is the model's name."""
    model = type(row)
    fields = [name for name in vars(row) if isinstance(getattr(model, name, None), DeferredAttribute)]
    facts = {name: getattr(row, name) for name in fields if name not in _BOOKKEEPING and not name.endswith("_at")}
    for name in _MEMBERS:
        if isinstance(getattr(model, name, None), ManyToManyDescriptor):
            facts[name] = sorted(str(each.pk) for each in getattr(row, name).all())
    return State(_kind(row), facts)


def check_unchanged(caller: Caller, row: models.Model) -> None:
    """Lock the row and check it against the caller's expected state. Call it in the transaction that alters it."""
    if _kind(row) in caller.expects.kinds:
        model: Any = type(row)
        stored = model.objects.select_for_update().filter(pk=row.pk).first()
        caller.expects.check(state_of(stored) if stored else State(_kind(row)))


def delete_unchanged(caller: Caller, row: models.Model) -> None:
    with transaction.atomic():
        check_unchanged(caller, row)
        row.delete()
