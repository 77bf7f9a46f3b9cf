"""Finds other programs' tables, and removes what has expired."""

from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore

from lancegate.audit import log
from lancegate.door import locating
from lancegate.jobs import presence
from lancegate.worker.duties import Duty

duties = [
    Duty("discovery", settings.DISCOVERY_SECONDS, locating.sweep_all),
    Duty("audit retention", 3600, log.remove_expired),
    Duty("expired sessions", 3600, SessionStore.clear_expired),
    Duty("departed machines", 3600, presence.forget_old),
]
