from lancegate.site.settings.environment import env

S3_TIMEOUT_SECONDS: float = env.float("S3_TIMEOUT_SECONDS", 4)
S3_RECHECK_SECONDS: float = env.float("S3_RECHECK_SECONDS", 0.9)
S3_CACHE_BYTES: int = env.int("S3_CACHE_BYTES", 4 * 2**30)
