from lancegate.site.settings.environment import GIB, MIB, env

DEFAULT_MODEL: str = env.str("DEFAULT_MODEL", "Xenova/all-MiniLM-L6-v2")
MODEL_MEMORY_BYTES: int = env.int("MODEL_MEMORY_BYTES", 2 * GIB)
MODEL_SECONDS: float = env.float("MODEL_SECONDS", 60)
DOCUMENT_BYTES: int = env.int("DOCUMENT_BYTES", 64 * MIB)
DOCUMENT_SECONDS: float = env.float("DOCUMENT_SECONDS", 60)
BACKFILL_COMMIT_SECONDS: float = env.float("BACKFILL_COMMIT_SECONDS", 5)
