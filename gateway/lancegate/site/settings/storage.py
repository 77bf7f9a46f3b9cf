from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from lancegate.core.extras import need_extra
from lancegate.site import home
from lancegate.site.settings.environment import GIB, MIB, env, secret

HOME: Path = home.prepare()
SPOOL: Path = HOME / "spool"
FILE_UPLOAD_TEMP_DIR = SPOOL
SECRET_KEY: str = secret("SECRET_KEY") or home.secret_key(HOME)

# Without these, a request would wait many minutes for a PostgreSQL server that has vanished. The URL may override them.
_PATIENCE = {
    "connect_timeout": 5,
    "tcp_user_timeout": 20_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 2,
}

DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": HOME / home.DATABASE,
        "CONN_MAX_AGE": None,
        "OPTIONS": {
            # FULL, because an audit record must be on disk before data leaves.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
        },
    }
}
if DATABASE_URL := env.str("DATABASE_URL", ""):
    if not DATABASE_URL.startswith(("postgres://", "postgresql://")):
        raise ImproperlyConfigured("LANCEGATE_DATABASE_URL must start with postgresql://.")
    need_extra("postgres", "LANCEGATE_DATABASE_URL")
    DATABASES["default"] = env.db_url_config(DATABASE_URL) | {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
    DATABASES["default"]["OPTIONS"] = _PATIENCE | DATABASES["default"].get("OPTIONS", {})

AUDIT_RETENTION_DAYS: int = env.int("AUDIT_RETENTION_DAYS", 365)
DISCOVERY_SECONDS: float = env.float("DISCOVERY_SECONDS", 4)
INDEX_CACHE_BYTES: int = env.int("INDEX_CACHE_BYTES", 2 * GIB)
SEARCH_CACHE_BYTES: int = env.int("SEARCH_CACHE_BYTES", 256 * MIB)
METADATA_CACHE_BYTES: int = env.int("METADATA_CACHE_BYTES", 256 * MIB)
