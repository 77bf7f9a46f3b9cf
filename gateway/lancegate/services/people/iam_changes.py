"""Records what a change did to a user, a group or a policy."""

import hashlib
import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.db import transaction

from lancegate.records.audit import log
from lancegate.records.iam.models import Group, Policy, User

Model = type[User] | type[Group] | type[Policy]


@contextmanager
def recorded(event_id: int, model: Model, name: str) -> Iterator[None]:
    """A transaction that adds the row's state before and after to an audit record. A missing row's state is null."""
    with transaction.atomic():
        before = state(model, name)
        yield
        log.note_change(event_id, before, state(model, name))


def state(model: Model, name: str) -> dict[str, Any] | None:
    row = model.objects.select_for_update().filter(name=name).first()
    if isinstance(row, User):
        return {
            "name": name,
            "is_admin": row.is_admin,
            "is_active": row.is_active,
            "attributes": row.attributes,
            "limits": row.limits,
            "groups": _names(row.groups),
            "policies": _names(row.policies),
            "keys": sorted(map(str, row.keys.values_list("id", flat=True))),
            "password_mark": _mark(row.password) if row.has_usable_password() else None,
        }
    if isinstance(row, Group):
        return {"name": name, "users": _names(row.users), "policies": _names(row.policies), "limits": row.limits}
    if isinstance(row, Policy):
        return row.document()
    return None


def _names(related: Any) -> list[str]:
    return sorted(related.values_list("name", flat=True))


def _mark(salted_hash: str) -> str:
    """A short digest that changes when the password is set, and reveals nothing of it."""
    return hmac.digest(settings.SECRET_KEY.encode(), f"password mark {salted_hash}".encode(), hashlib.sha256).hex()[:8]
