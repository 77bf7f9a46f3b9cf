"""What the operator does at the machine itself: make the first admin, and reset a password."""

import secrets
from dataclasses import dataclass

from django.db import transaction

from lancegate.core.actions import Action
from lancegate.core.caller import SYSTEM_USER, Caller
from lancegate.core.errors import InvalidInput
from lancegate.records.audit import log
from lancegate.records.iam import credentials
from lancegate.records.iam.models import SignInAttempt, User
from lancegate.services import naming
from lancegate.services.people import iam_changes, users

ADMIN = "admin"
MIN_KEY_LENGTH = 32


@dataclass(frozen=True)
class NewAccount:
    """The secrets that were made up, to be shown once. One that the operator supplied is None."""

    name: str
    password: str | None
    key: str | None


def random_password() -> str:
    return secrets.token_urlsafe(15)


@transaction.atomic
def create_admin(password: str | None, key: str | None) -> NewAccount | None:
    """Make the user ``admin``, unless the server already has users."""
    if User.objects.exists():
        return None
    if key is not None and len(key) < MIN_KEY_LENGTH:
        raise InvalidInput(f"LANCEGATE_ADMIN_KEY must have at least {MIN_KEY_LENGTH} characters.")
    admin, made_up = User(name=ADMIN, is_admin=True), None if password else random_password()
    admin.set_password(password or made_up)
    admin.save()
    _, secret = credentials.issue_key(admin, label="first key", secret=key)
    log.note_change(_record(f"create the user {ADMIN}"), None, iam_changes.state(User, ADMIN))
    return NewAccount(ADMIN, made_up, None if key else secret)


def reset_password(name: str, password: str, *, revoke_keys: bool = False) -> int:
    """Also ends the user's console sessions and lifts a sign-in limit on the account. Counts the keys left."""
    user = naming.named(User, name)
    users.set_password(user, password)
    with iam_changes.recorded(_record(f"reset the password of {name}"), User, name):
        user.save(update_fields=["password"])
        SignInAttempt.objects.filter(account=name).delete()
        if revoke_keys:
            user.keys.all().delete()
    return user.keys.count()


def _record(detail: str) -> int:
    return log.record(log.Entry(Caller(SYSTEM_USER, "command"), Action.MANAGE_IAM, True, detail=detail))[0]
