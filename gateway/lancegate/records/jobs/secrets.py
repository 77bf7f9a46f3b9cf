"""The secrets of triggers and webhooks. Each is derived from the server's key, so the database holds none."""

from base64 import b64encode

from django.utils.crypto import salted_hmac

from lancegate.records.jobs.models import Trigger, Webhook


def secret_of(holder: Trigger | Webhook) -> str:
    digest = salted_hmac("lancegate.webhook-secret", holder.salt.bytes, algorithm="sha256").digest()
    return f"whsec_{b64encode(digest).decode()}"
