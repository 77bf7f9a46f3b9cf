"""API keys. Users manage their own, and holders of ``iam:Manage`` everyone's."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, NotFound
from lancegate.door.access import decisions
from lancegate.records.audit import log
from lancegate.records.iam import credentials
from lancegate.records.iam.models import ApiKey, User
from lancegate.records.iam.principals import scoped_key
from lancegate.records.iam.scopes import checked_scope
from lancegate.services import naming
from lancegate.services.people import users
from lancegate.services.people.iam_changes import recorded

OWN_KEYS = "iam:OwnKeys"  # only a label in the audit log


def list_keys(caller: Caller, user: str) -> QuerySet[ApiKey]:
    """Without ``iam:Manage``, a scoped key sees only itself."""
    keys = users.get_user(caller, user).keys.order_by("-created_at")
    if (key_id := scoped_key(caller)) and not decisions.may(caller, Action.MANAGE_IAM):
        return keys.filter(id=key_id)
    return keys


def get_key(caller: Caller, user: str, key_id: UUID) -> ApiKey:
    if (key := list_keys(caller, user).filter(id=key_id).first()) is None:
        raise NotFound(f"The user {user!r} has no key {key_id}.")
    return key


def create_key(
    caller: Caller,
    user: str,
    *,
    label: str = "",
    expires_at: datetime | None = None,
    scope: Mapping[str, Sequence[str]] | None = None,
) -> tuple[ApiKey, str]:
    """Returns the new key and its secret. A key made with an expiring key cannot outlive that key."""
    detail = f"make a {'scoped ' if scope else ''}key for {user}"
    if scoped_key(caller):
        decisions.refuse(caller, Action.MANAGE_IAM, None, "A scoped key makes no keys.", detail)
    event = _require(caller, user, detail)
    stored_scope = None if scope is None else checked_scope(**scope)
    expires_at = expires_at or caller.expires_at
    if expires_at is not None and expires_at <= timezone.now():
        raise InvalidInput("expires_at is in the past.", field="expires_at")
    if expires_at is not None and caller.expires_at is not None and expires_at > caller.expires_at:
        reason = f"A key cannot make one that outlives it, and this one ends at {caller.expires_at.isoformat()}."
        decisions.refuse(caller, Action.MANAGE_IAM, None, reason)
    with recorded(event, User, user):
        return credentials.issue_key(naming.named(User, user), label=label, expires_at=expires_at, scope=stored_scope)


def revoke_key(caller: Caller, user: str, key_id: UUID) -> None:
    event = _require(caller, user, f"revoke the key {key_id} of {user}", str(key_id))
    with recorded(event, User, user):
        if not ApiKey.objects.filter(user__name=user, id=key_id).delete()[0]:
            raise NotFound(f"The user {user!r} has no key {key_id}.")


def _require(caller: Caller, user: str, detail: str, key_id: str | None = None) -> int:
    """Authorize managing the user's keys, and return the audit record's id. A scoped key may only revoke itself."""
    if user == caller.user and not caller.viewed_by and scoped_key(caller) in (None, key_id):
        return log.record(log.Entry(caller, OWN_KEYS, True, detail=detail))[0]
    return decisions.require_to_manage(caller, detail)
