"""Removes abandoned uploads and expired idempotency records, and sends the events of interrupted writes."""

from django.conf import settings

from lancegate.door.automation import announcements
from lancegate.door.writes import idempotency, multipart
from lancegate.entrances.worker.periodic_tasks import PeriodicTask

tasks = [
    PeriodicTask("abandoned uploads", min(settings.UPLOAD_EXPIRY_SECONDS, 600), multipart.remove_expired),
    PeriodicTask("replies kept for repeats", min(settings.REPLAY_SECONDS, 600), idempotency.remove_expired),
    PeriodicTask("events of interrupted changes", 5, announcements.recover_all),
]
