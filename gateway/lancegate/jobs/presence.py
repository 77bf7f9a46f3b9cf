"""Which of the server's processes are able to work, as ``/readyz`` reports it."""

import logging
import socket
import threading
import time
from collections.abc import Iterable
from datetime import timedelta

from django.db import DatabaseError, connection
from django.utils import timezone

from lancegate.jobs.models import Presence

logger = logging.getLogger(__name__)

BEAT_SECONDS = 2
ABSENT_AFTER = timedelta(seconds=10)


def keep_announcing(role: str) -> None:
    """Say that this process is ready, from now until it ends."""

    def beat() -> None:
        while True:
            try:
                Presence.objects.update_or_create(
                    role=role, host=socket.gethostname(), defaults={"seen_at": timezone.now()}
                )
            except DatabaseError as error:
                logger.warning("The %s cannot reach the database: %s", role, error)
                connection.close()
            time.sleep(BEAT_SECONDS)

    threading.Thread(target=beat, name="presence", daemon=True).start()


def withdraw(role: str) -> None:
    """The process of this role on this machine is known to be gone."""
    Presence.objects.filter(role=role, host=socket.gethostname()).delete()


def absent(roles: Iterable[str]) -> list[str]:
    present = set(Presence.objects.filter(seen_at__gt=timezone.now() - ABSENT_AFTER).values_list("role", flat=True))
    return [role for role in roles if role not in present]
