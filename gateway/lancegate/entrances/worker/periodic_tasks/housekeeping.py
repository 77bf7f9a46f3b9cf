"""Finds other programs' tables, and removes what has expired."""

from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore

from lancegate.door.catalogs import locating
from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.records.jobs import presence

tasks = [
    PeriodicTask("discovery", settings.DISCOVERY_SECONDS, locating.sweep_all),
    PeriodicTask("expired sessions", 3600, SessionStore.clear_expired),
    PeriodicTask("departed machines", 3600, presence.forget_old),
]
