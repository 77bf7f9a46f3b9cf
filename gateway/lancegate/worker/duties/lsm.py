"""Starts checkpoints that are due, and deletes the generations and log entries that they have left behind."""

from django.conf import settings

from lancegate.services import checkpoints
from lancegate.worker.duties import PeriodicTask

tasks = [
    PeriodicTask("automatic checkpoints", 1, checkpoints.start_due),
    PeriodicTask("MemWAL collection", min(max(settings.LSM_GRACE_SECONDS / 2, 1), 60), checkpoints.collect_garbage),
]
