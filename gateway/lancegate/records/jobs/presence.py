"""Which of the server's processes are able to work, as ``/readyz`` reports it."""

import functools
import hashlib
import socket
from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.db import close_old_connections
from django.db.models import QuerySet
from django.utils import timezone

from lancegate.core.processes import repeating
from lancegate.records.jobs.models import Presence

BEAT_SECONDS = 2
ABSENT_AFTER = timedelta(seconds=10)
FORGOTTEN_AFTER = timedelta(days=1)  # each new container is a new machine


@functools.cache
def machine() -> str:
    """This machine's identity: its host name and a hash of the home's path."""
    return f"{socket.gethostname()[:240]} {hashlib.sha256(bytes(settings.HOME)).hexdigest()[:8]}"


def keep_announcing(role: str) -> None:
    """Say that this process is ready, from now until it ends."""

    def beat() -> None:
        if not Presence.objects.filter(role=role, host=machine()).update(seen_at=timezone.now()):
            Presence.objects.get_or_create(role=role, host=machine(), defaults={"seen_at": timezone.now()})

    repeating.start("presence", beat, BEAT_SECONDS)


def withdraw(role: str) -> None:
    """Delete the presence of this role on this machine, once its process is known to be gone."""
    close_old_connections()  # the supervisor's connection may predate a restart of the database
    Presence.objects.filter(role=role, host=machine()).delete()


def present() -> QuerySet[Presence]:
    return Presence.objects.filter(seen_at__gt=timezone.now() - ABSENT_AFTER)


def absent(roles: Iterable[str], *, here: bool = False) -> list[str]:
    """The roles that no machine fills or, with ``here``, that this one does not."""
    filled = set((present().filter(host=machine()) if here else present()).values_list("role", flat=True))
    return [role for role in roles if role not in filled]


def forget_old() -> None:
    Presence.objects.filter(seen_at__lt=timezone.now() - FORGOTTEN_AFTER).delete()
