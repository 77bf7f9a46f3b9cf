from pathlib import Path

from lancegate.site.settings.environment import GIB, MIB, env
from lancegate.site.settings.storage import HOME

UPLOADS: Path = HOME / "uploads"
UPLOAD_HOURS: float = env.float("UPLOAD_HOURS", 24)
MAX_UPLOADED_BYTES_PER_USER: int = env.int("MAX_UPLOADED_BYTES_PER_USER", 256 * GIB)
MAX_IMPORT_FILES: int = env.int("MAX_IMPORT_FILES", 100_000)
MAX_UNPACKED_BYTES: int = env.int("MAX_UNPACKED_BYTES", 16 * GIB)

MAX_THUMBNAIL_PIXELS: int = env.int("MAX_THUMBNAIL_PIXELS", 64_000_000)
MAX_THUMBNAIL_SOURCE_BYTES: int = env.int("MAX_THUMBNAIL_SOURCE_BYTES", 64 * MIB)
THUMBNAIL_CACHE_BYTES: int = env.int("THUMBNAIL_CACHE_BYTES", 64 * MIB)
