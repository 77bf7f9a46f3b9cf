"""Starts checkpoints that are due, and deletes the generations and log entries that they have left behind."""

from django.conf import settings

from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.services.lsm import checkpoints

tasks = [
    PeriodicTask("automatic checkpoints", 1, checkpoints.start_due),
    PeriodicTask("MemWAL collection", min(max(settings.LSM_GRACE_SECONDS / 2, 1), 60), checkpoints.collect_garbage),
]
