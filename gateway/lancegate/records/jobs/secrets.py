"""The secrets of triggers and webhooks. Each is derived from the server's key, so the database holds none."""

import uuid
from base64 import b64encode

from django.db import transaction
from django.utils.crypto import salted_hmac

from lancegate.core.caller import Caller
from lancegate.records import row_states
from lancegate.records.jobs.models import Trigger, Webhook


def secret_of(holder: Trigger | Webhook) -> str:
    digest = salted_hmac("lancegate.webhook-secret", holder.salt.bytes, algorithm="sha256").digest()
    return f"whsec_{b64encode(digest).decode()}"


def renew(caller: Caller, holder: Trigger | Webhook) -> str:
    holder.salt = uuid.uuid4()
    with transaction.atomic():
        row_states.check_unchanged(caller, holder)
        holder.save(update_fields=["salt"])
    return secret_of(holder)
