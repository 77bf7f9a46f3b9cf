"""Fills the computed values that other programs leave stale, and notices an endpoint whose model has changed."""

from django.conf import settings

from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.services.derived import backfills, models

tasks = [
    PeriodicTask("stale rows", min(settings.HEALTH_SECONDS, 5), backfills.fill_stale_rows),
    PeriodicTask("model probes", 60, models.probe_endpoints),
]
