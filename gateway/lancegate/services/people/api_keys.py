"""API keys. Users manage their own, and holders of ``iam:Manage`` everyone's."""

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
from lancegate.services import naming
from lancegate.services.people import users
from lancegate.services.people.iam_changes import recorded

OWN_KEYS = "iam:OwnKeys"  # only a label in the audit log


def list_keys(caller: Caller, user: str) -> QuerySet[ApiKey]:
    return users.get_user(caller, user).keys.order_by("-created_at")


def create_key(caller: Caller, user: str, *, label: str = "", expires_at: datetime | None = None) -> tuple[ApiKey, str]:
    """The key and its secret. One made with an expiring key ends no later than that one."""
    event = _require(caller, user, f"make a key for {user}")
    expires_at = expires_at or caller.expires_at
    if expires_at is not None and expires_at <= timezone.now():
        raise InvalidInput("expires_at is in the past.", field="expires_at")
    if expires_at is not None and caller.expires_at is not None and expires_at > caller.expires_at:
        reason = f"A key cannot make one that outlives it, and this one ends at {caller.expires_at.isoformat()}."
        decisions.refuse(caller, Action.MANAGE_IAM, None, reason)
    with recorded(event, User, user):
        return credentials.issue_key(naming.named(User, user), label=label, expires_at=expires_at)


def revoke_key(caller: Caller, user: str, key_id: UUID) -> None:
    event = _require(caller, user, f"revoke the key {key_id} of {user}")
    with recorded(event, User, user):
        if not ApiKey.objects.filter(user__name=user, id=key_id).delete()[0]:
            raise NotFound(f"The user {user!r} has no key {key_id}.")


def _require(caller: Caller, user: str, detail: str) -> int:
    if user == caller.user and not caller.viewed_by:
        return log.record(log.Entry(caller, OWN_KEYS, True, detail=detail))[0]
    return decisions.require_to_manage(caller, detail)
