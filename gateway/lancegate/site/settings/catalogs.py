from django.core.exceptions import ImproperlyConfigured

from lancegate.site.settings.environment import env, secret

S3_DISCOVERY_SECONDS: float = env.float("S3_DISCOVERY_SECONDS", 60)
LISTING_WAIT_SECONDS: float = env.float("LISTING_WAIT_SECONDS", 2)
TRASH_DAYS: float = env.float("TRASH_DAYS", 7)
if not 0 <= TRASH_DAYS <= 36_500:
    raise ImproperlyConfigured("LANCEGATE_TRASH_DAYS must be from 0 to 36500.")
VENDED_CREDENTIALS_SECONDS: int = env.int("VENDED_CREDENTIALS_SECONDS", 900)
if not 900 <= VENDED_CREDENTIALS_SECONDS <= 43_200:
    raise ImproperlyConfigured("LANCEGATE_VENDED_CREDENTIALS_SECONDS must be from 900 to 43200, as STS demands.")

# The flat keys of the catalog ``lance``, for when its root is on S3. None leaves a key as it was saved.
DEFAULT_STORE: dict[str, str | bool | None] = {
    "s3.endpoint": env.str("S3_ENDPOINT", None),
    "s3.region": env.str("S3_REGION", None),
    "s3.pathStyle": env.bool("S3_PATH_STYLE", None),
    "s3.accessKey": env.str("S3_ACCESS_KEY", None),
    "s3.secretKey": secret("S3_SECRET_KEY"),
    "s3.useMachineCredentials": env.bool("S3_USE_MACHINE_CREDENTIALS", None),
    "s3.roleArn": env.str("S3_ROLE_ARN", None),
    "s3.stsEndpoint": env.str("S3_STS_ENDPOINT", None),
}
