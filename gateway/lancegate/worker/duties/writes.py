"""Removes what writes leave behind once it has expired."""

from django.conf import settings

from lancegate.door import receipts, uploads
from lancegate.worker.duties import Duty

duties = [
    Duty("abandoned uploads", min(settings.UPLOAD_EXPIRY_SECONDS, 600), uploads.remove_expired),
    Duty("replies kept for repeats", min(settings.REPLAY_SECONDS, 600), receipts.remove_expired),
]
