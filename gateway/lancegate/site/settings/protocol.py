from lancegate.site.settings.environment import MIB, env

MAX_FETCHED_BLOB_BYTES: int = env.int("MAX_FETCHED_BLOB_BYTES", 256 * MIB)
INDEX_WAIT_SECONDS: int = env.int("INDEX_WAIT_SECONDS", 20)
MAX_BATCH_KEYS: int = env.int("MAX_BATCH_KEYS", 10_000)
MAX_BATCH_BLOB_BYTES: int = env.int("MAX_BATCH_BLOB_BYTES", 16 * MIB)
