"""Tells who holds an API key or a console session."""

import hashlib
import secrets
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Unauthenticated
from lancegate.core.processes import changes
from lancegate.records.iam import evaluator
from lancegate.records.iam.models import ApiKey, User
from lancegate.records.iam.principals import load_principal

KEY_PREFIX = "lg_"
VIEW_AS = "view_as"  # the session key that holds the user being viewed as
LAST_USE_PRECISION = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class Credentials:
    """The credentials in a request. An API key, even an invalid one, takes precedence over the cookie."""

    key: str | None = field(default=None, repr=False)
    session: str | None = field(default=None, repr=False)


def presented_key(api_key: str | None, authorization: str | None) -> str | None:
    """The key in an ``x-api-key`` or ``Authorization: Bearer`` header."""
    scheme, _, token = (authorization or "").partition(" ")
    return api_key or (token.strip() if scheme.lower() == "bearer" else None)


def identify(credentials: Credentials, way_in: str, address: str) -> Caller:
    if credentials.key is not None:
        key = _use_key(_digest(credentials.key))
        if key.is_expired:
            raise Unauthenticated("The API key has expired.")
        check_vouched_for(key.user)
        return Caller(key.user.name, way_in, address, str(key.id), key.expires_at)
    if credentials.session is not None:
        user, viewed = _session_users(credentials.session)
        check_vouched_for(user)
        return with_chosen_view(Caller(user.name, way_in, address), viewed)
    raise Unauthenticated("Send an API key in the x-api-key header, or sign in.")


def check_vouched_for(user: User) -> None:
    if user.must_sign_in_again:
        raise Unauthenticated(
            f"{user.name} has not signed in through the identity provider for {settings.OIDC_RENEW_DAYS:g} days "
            "(LANCEGATE_OIDC_RENEW_DAYS). Their keys and sessions work again once they do."
        )


def with_chosen_view(caller: Caller, viewed: str | None) -> Caller:
    """Apply a session's "view as", provided that the caller may still use it and the viewed user can sign in."""
    if viewed is None or not evaluator.decide(load_principal(caller.user), Action.MANAGE_IAM, None).allowed:
        return caller
    try:
        return replace(caller, user=load_principal(viewed).name, viewed_by=caller.user)
    except Unauthenticated:
        return caller


def issue_key(
    user: User,
    *,
    label: str = "",
    expires_at: datetime | None = None,
    scope: dict[str, list[str]] | None = None,
    secret: str | None = None,
) -> tuple[ApiKey, str]:
    """Store a new key, and return it with its secret, which cannot be had again."""
    made = KEY_PREFIX + secrets.token_urlsafe(32)
    secret, ending = (secret, "") if secret else (made, made[-4:])
    key = ApiKey.objects.create(
        user=user, label=label, expires_at=expires_at, scope=scope, digest=_digest(secret), ending=ending
    )
    return key, secret


def _digest(secret: str) -> str:
    """Keys are long and random, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@changes.cached_until_change
def _use_key(digest: str) -> ApiKey:
    key = ApiKey.objects.select_related("user").filter(digest=digest, user__is_active=True).first()
    if key is None:
        raise Unauthenticated("The API key is not valid.")
    now = timezone.now()
    if not key.is_expired and (key.last_used_at is None or now - key.last_used_at > LAST_USE_PRECISION):
        ApiKey.objects.filter(id=key.id).update(last_used_at=now)
    return key


@changes.cached_until_change
def _session_users(session_key: str) -> tuple[User, str | None]:
    """Who signed in, and whom they have chosen to view as."""
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(session_key)
    user = auth.get_user(request)
    if not isinstance(user, User):
        raise Unauthenticated("The session has ended. Sign in again.")
    return user, request.session.get(VIEW_AS)
