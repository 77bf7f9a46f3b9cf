"""Checks credentials at every entrance, and records the ones that fail."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest
from django.utils import timezone

from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, Throttled, Unauthenticated
from lancegate.records.audit import log
from lancegate.records.iam import credentials
from lancegate.records.iam.credentials import Credentials
from lancegate.records.iam.models import SignInAttempt, User
from lancegate.services.people import users
from lancegate.services.people.iam_changes import recorded

CHANGE_PASSWORD = "auth:ChangePassword"  # these two are only labels in the audit log
AUTHENTICATE = "auth:Authenticate"
WINDOW = timedelta(minutes=1)

_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")


def client_address(request: HttpRequest) -> str:
    return str(request.META.get("REMOTE_ADDR", ""))


def authenticate(presented: Credentials, way_in: str, address: str) -> Caller:
    with recording_failure(way_in, address):
        return identify(presented, way_in, address)


def identify(presented: Credentials, way_in: str, address: str) -> Caller:
    """As ``authenticate``, but it writes no audit record of a failure."""
    if settings.OIDC_ISSUER and presented.key and _JWT.fullmatch(presented.key):
        from lancegate.services.people import single_sign_on  # its libraries are an extra

        return single_sign_on.identify(presented.key, way_in, address)
    return credentials.identify(presented, way_in, address)


@contextmanager
def recording_failure(way_in: str, address: str) -> Iterator[None]:
    try:
        yield
    except Unauthenticated as error:
        log.record_refusal(log.Entry(Caller("", way_in, address), AUTHENTICATE, False, detail=error.message))
        raise


def request_credentials(request: HttpRequest, *, with_cookie: bool) -> Credentials:
    """A view that accepts the cookie must also check the CSRF token."""
    key = credentials.presented_key(request.META.get("HTTP_X_API_KEY"), request.META.get("HTTP_AUTHORIZATION"))
    if key is not None or not with_cookie:
        return Credentials(key)
    return Credentials(session=request.COOKIES.get(settings.SESSION_COOKIE_NAME))


def change_own_password(caller: Caller, current: str, new: str, *, revoke_keys: bool = False) -> User:
    """It takes the current password, so that a stolen key or an open browser is not enough."""
    try:
        user = check_password(caller.user, current, caller.way_in, caller.address)
    except Unauthenticated as error:
        raise InvalidInput("The current password is wrong.", field="current_password") from error
    users.set_password(user, new, "new_password")
    (event,) = log.record(log.Entry(caller, CHANGE_PASSWORD, True))
    with recorded(event, User, user.name):
        user.save(update_fields=["password"])
        if revoke_keys:
            user.keys.all().delete()
    return user


def check_password(name: str, password: str, way_in: str, address: str) -> User:
    """The attempt is counted before the password is tried, so that parallel guesses cannot pass the limit."""
    known = User.objects.filter(name=name).exists()
    caller = Caller(name if known else "", way_in, address)  # an unknown name may be a password in the wrong field
    SignInAttempt.objects.filter(time__lt=timezone.now() - WINDOW).delete()
    attempt = SignInAttempt.objects.create(account=name[:150], address=address)
    earlier = SignInAttempt.objects.filter(id__lt=attempt.id)
    limit = settings.MAX_FAILED_SIGN_INS
    if earlier.filter(account=attempt.account).count() >= limit or earlier.filter(address=address).count() >= limit:
        attempt.delete()
        log.record_reads([log.Entry(caller, log.SIGN_IN, False, detail="Too many failed attempts.")])
        raise Throttled(f"{limit} sign-ins failed within a minute (LANCEGATE_MAX_FAILED_SIGN_INS). Wait and try again.")
    user = auth.authenticate(username=name, password=password)
    log.record(log.Entry(caller, log.SIGN_IN, isinstance(user, User) and not user.must_sign_in_again))
    if not isinstance(user, User):
        raise Unauthenticated("The name or the password is wrong.")
    attempt.delete()
    credentials.check_vouched_for(user)
    return user
