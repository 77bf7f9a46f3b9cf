"""Keeps each table's findings current, and acts on them where autopilot is on."""

from django.conf import settings

from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.services.upkeep import autopilot, checkups

tasks = [
    PeriodicTask("health", settings.HEALTH_SECONDS, checkups.sweep),
    PeriodicTask("autopilot", min(settings.HEALTH_SECONDS, 5), autopilot.fly),
]
