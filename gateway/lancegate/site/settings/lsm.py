from lancegate.site.settings.environment import MIB, env

WRITER_URL: str = env.str("WRITER_URL", "")
WRITER_WAIT_SECONDS: float = env.float("WRITER_WAIT_SECONDS", 3)

LSM_CHECKPOINT_ROWS: int = env.int("LSM_CHECKPOINT_ROWS", 10_000)
LSM_CHECKPOINT_SECONDS: float = env.float("LSM_CHECKPOINT_SECONDS", 60)
LSM_GRACE_SECONDS: float = env.float("LSM_GRACE_SECONDS", 300)
LSM_MAX_UPSERT_BYTES: int = env.int("LSM_MAX_UPSERT_BYTES", 32 * MIB)
LSM_MAX_FRESH_BYTES: int = env.int("LSM_MAX_FRESH_BYTES", 256 * MIB)
