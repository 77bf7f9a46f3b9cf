"""Removes what writes leave behind once it has expired."""

from django.conf import settings

from lancegate.door import uploads
from lancegate.services import replays
from lancegate.worker.duties import Duty

duties = [
    Duty("abandoned uploads", min(settings.UPLOAD_EXPIRY_SECONDS, 600), uploads.remove_expired),
    Duty("replies kept for repeats", min(settings.REPLAY_SECONDS, 600), replays.remove_expired),
]
