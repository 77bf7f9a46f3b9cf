from lancegate.site.settings.environment import MIB, env

WRITE_ATTEMPTS: int = env.int("WRITE_ATTEMPTS", 20)
MAX_BINARY_CELL_BYTES: int = env.int("MAX_BINARY_CELL_BYTES", 256 * MIB)
UPLOAD_EXPIRY_SECONDS: int = env.int("UPLOAD_EXPIRY_SECONDS", 6 * 3600)
REPLAY_SECONDS: int = env.int("REPLAY_SECONDS", 3600)
