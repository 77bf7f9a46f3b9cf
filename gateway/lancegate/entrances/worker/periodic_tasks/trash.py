"""Finishes moves to and from the trash, and deletes the dropped tables that have expired."""

from django.conf import settings

from lancegate.door.catalogs import trash
from lancegate.entrances.worker.periodic_tasks import PeriodicTask

tasks = [PeriodicTask("trash", min(settings.DISCOVERY_SECONDS, 10), trash.tend)]
