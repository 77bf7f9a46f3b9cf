"""Turns an OpenID Connect token into a user. An account is matched by issuer and subject, never by name."""

import threading
from datetime import UTC, datetime
from typing import Any

import httpx
import jwt
from cachetools import TTLCache, cached
from django.conf import settings
from django.db import transaction

from lancegate.core.actions import Action
from lancegate.core.caller import SYSTEM_USER, Caller
from lancegate.core.errors import AlreadyExists, InvalidInput, Unauthenticated, Unavailable
from lancegate.core.processes import changes, locks
from lancegate.records.audit import log
from lancegate.records.iam.models import Group, User, is_too_old
from lancegate.services import naming
from lancegate.services.people import iam_changes, users

ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
# Short, so that a new key is soon known without letting unknown key ids drive requests to the provider.
KEYS_SECONDS = 60
CLOCK_SECONDS = 60  # by which the provider's clock may be ahead of ours

Claims = dict[str, Any]


def identify(token: str, way_in: str, address: str) -> Caller:
    name, expires_at = _bearer(token)
    if expires_at <= datetime.now(UTC):
        raise Unauthenticated("The token has expired.")
    return Caller(name, way_in, address, expires_at=expires_at)


def sign_in(id_token: str, nonce: str, way_in: str, address: str) -> User:
    try:
        claims = verified_claims(id_token, [settings.OIDC_CLIENT_ID])
        if claims.get("nonce") != nonce:
            raise Unauthenticated("The token was issued for another sign-in.")
        user = user_for(claims)
    except Unauthenticated as error:
        log.record(log.Entry(Caller("", way_in, address), log.SIGN_IN, False, detail=error.message))
        raise
    log.record(log.Entry(Caller(user.name, way_in, address), log.SIGN_IN, True, detail="single sign-on"))
    return user


@changes.cached_until_change
def _bearer(token: str) -> tuple[str, datetime]:
    claims = verified_claims(token, settings.OIDC_AUDIENCES)
    return user_for(claims).name, datetime.fromtimestamp(int(claims["exp"]), UTC)


@cached(TTLCache(1, KEYS_SECONDS), condition=threading.Condition())
def _keys() -> jwt.PyJWKSet:
    try:
        with httpx.Client(timeout=5) as client:
            discovery = client.get(f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration")
            keys = client.get(discovery.raise_for_status().json()["jwks_uri"])
            return jwt.PyJWKSet.from_dict(keys.raise_for_status().json())
    except (httpx.HTTPError, ValueError, KeyError, jwt.PyJWTError) as error:
        raise Unavailable("The identity provider's keys cannot be fetched.") from error


def verified_claims(token: str, audiences: list[str]) -> Claims:
    """The claims, once the signature, issuer, audience and expiry have been checked."""
    try:
        key_id = jwt.get_unverified_header(token).get("kid")
        key = next((key for key in _keys().keys if key_id in (None, key.key_id) and key.public_key_use != "enc"), None)
        if key is None:
            raise Unauthenticated("The token is not signed with a key of the identity provider.")
        return jwt.decode(
            token,
            key.key,
            ALGORITHMS,
            audience=audiences,
            issuer=settings.OIDC_ISSUER,
            leeway=CLOCK_SECONDS,
            options={"require": ["exp", "iat", "sub"], "verify_iat": False},
        )
    except (jwt.PyJWTError, TypeError) as error:  # TypeError: an algorithm that does not suit the key
        raise Unauthenticated(f"The token is not valid: {error}.") from error


def user_for(claims: Claims) -> User:
    """The account of this identity, made with no rights if it is new, and with the claims that the settings list."""
    outside_id, issued_at = f"{claims['iss']} {claims['sub']}", int(claims["iat"])
    user = User.objects.filter(outside_id=outside_id).first()
    if user is None or _is_news(user, claims):
        try:
            with locks.hold(f"identity {outside_id}"), transaction.atomic():
                user = User.objects.filter(outside_id=outside_id).first()
                before = iam_changes.state(User, user.name) if user else None
                user = user or _create(outside_id, claims)
                _check_groups_known(user, claims)  # a token that is refused renews nothing
                _apply(user, claims, issued_at)
                _record_change(user, before)
        except (AlreadyExists, InvalidInput) as error:
            raise Unauthenticated(f"This identity cannot have an account. {error.message}") from error
    _check_groups_known(user, claims)
    if not user.is_active:
        raise Unauthenticated(f"The user {user.name!r} is disabled.")
    return user


def _claim(claims: Claims, name: str) -> Any:
    """Look a claim up by its whole name (a URL at Auth0), or else by a path, as Keycloak's ``realm_access.roles``."""
    outer, _, rest = name.partition(".")
    if name not in claims and isinstance(claims.get(outer), dict):
        return _claim(claims[outer], rest)
    return claims.get(name)


def _named_groups(claims: Claims) -> list[str] | None:
    """The token's groups. None if it lacks the claim, as many access tokens do, which differs from having no groups.

    Keycloak gives paths. ``/staff`` is ``staff``, and ``/partners/staff`` is another group, ``partners%2Fstaff``.
    """
    if (given := _claim(claims, settings.OIDC_GROUPS_CLAIM) if settings.OIDC_GROUPS_CLAIM else None) is None:
        return None
    paths = map(str, given if isinstance(given, list) else [given])
    return [naming.usable_name(path.removeprefix("/")) for path in paths]


def _is_news(user: User, claims: Claims) -> bool:
    """Whether the token is newer than the stored claims. An older one must not bring old groups or attributes back."""
    known_at = user.claims_issued_at if _named_groups(claims) is None else user.groups_issued_at
    return int(claims["iat"]) > known_at


def _check_groups_known(user: User, claims: Claims) -> None:
    """A token with no groups claim relies on the last one that had it. Refuse it once those groups are too old."""
    claim = settings.OIDC_GROUPS_CLAIM
    if not claim or _named_groups(claims) is not None or not is_too_old(user.groups_issued_at):
        return
    # Entra marks a token so when the user has too many groups for it to hold.
    if claims.get("hasgroups") or claim in (claims.get("_claim_names") or ()) or user.groups.exists():
        raise Unauthenticated(
            f"The token has no {claim!r} claim, and no recent one had, so the groups of {user.name} are not known. "
            "Sign in with a token that lists them."
        )


def _create(outside_id: str, claims: Claims) -> User:
    name = naming.usable_name(str(_claim(claims, settings.OIDC_NAME_CLAIM) or claims["sub"]))
    user = User(name=name, outside_id=outside_id)
    user.set_unusable_password()
    naming.save_new(user)
    return user


def _record_change(user: User, before: object) -> None:
    if (after := iam_changes.state(User, user.name)) != before:
        detail = f"{'change' if before else 'create'} the user {user.name}"
        (event,) = log.record(log.Entry(Caller(SYSTEM_USER, "oidc"), Action.MANAGE_IAM, True, detail=detail))
        log.note_change(event, before, after)


def _apply(user: User, claims: Claims, issued_at: int) -> None:
    if issued_at > user.claims_issued_at:
        listed = settings.OIDC_ATTRIBUTE_CLAIMS
        kept = {name: value for name, value in user.attributes.items() if name not in listed}
        user.attributes = kept | users.checked_attributes(
            {name: value for name in listed if (value := _claim(claims, name)) is not None}
        )
        user.claims_issued_at = issued_at
    if (names := _named_groups(claims)) is not None and issued_at > user.groups_issued_at:
        user.groups.set(Group.objects.filter(name__in=names))
        user.groups_issued_at = issued_at
    user.save(update_fields=["attributes", "claims_issued_at", "groups_issued_at"])
