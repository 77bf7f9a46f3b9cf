import re

from django.core.exceptions import ImproperlyConfigured

from lancegate.site.settings.environment import env, secret

AUDIT_ARCHIVE: str = env.str("AUDIT_ARCHIVE", "")
AUDIT_WEBHOOK_URL: str = env.str("AUDIT_WEBHOOK_URL", "")
AUDIT_WEBHOOK_SECRET: str = secret("AUDIT_WEBHOOK_SECRET") or ""

if AUDIT_WEBHOOK_URL and not AUDIT_WEBHOOK_URL.startswith(("http://", "https://")):
    raise ImproperlyConfigured("LANCEGATE_AUDIT_WEBHOOK_URL must start with https:// or http://.")
if AUDIT_WEBHOOK_URL and not re.fullmatch(
    r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?", AUDIT_WEBHOOK_SECRET
):
    raise ImproperlyConfigured("LANCEGATE_AUDIT_WEBHOOK_SECRET must be 24 random bytes or more, in base64.")
