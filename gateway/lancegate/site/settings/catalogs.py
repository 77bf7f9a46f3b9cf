from lancegate.site.settings.environment import env

S3_DISCOVERY_SECONDS: float = env.float("S3_DISCOVERY_SECONDS", 60)
LISTING_WAIT_SECONDS: float = env.float("LISTING_WAIT_SECONDS", 2)
VENDED_CREDENTIALS_SECONDS: int = env.int("VENDED_CREDENTIALS_SECONDS", 900)
