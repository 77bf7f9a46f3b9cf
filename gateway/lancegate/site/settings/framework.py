from importlib.metadata import version
from pathlib import Path

from lancegate.site.settings.environment import env

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the templates and static files inside the package; a checkout has them at its top.
_ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parents[1]

VERSION = version("lancegate")
ALLOWED_HOSTS: list[str] = env.list("ALLOWED_HOSTS", default=["*"])
TRUSTED_PROXIES: list[str] = env.list("TRUSTED_PROXIES", default=[])
PATH_PREFIX: str = f"/{env.str('PATH_PREFIX', '').strip('/')}".rstrip("/")
FORCE_SCRIPT_NAME = PATH_PREFIX or None
WEB_THREADS: int = env.int("WEB_THREADS", 32)

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_ace",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "lucide",
    "rest_framework",
    *sorted(".".join(folder.parent.relative_to(_PACKAGE.parent).parts) for folder in _PACKAGE.rglob("migrations")),
    "lancegate_console",
]
MIDDLEWARE = [
    "lancegate.site.middleware.request_id",
    "lancegate.site.middleware.secure_cookies",
    "django.middleware.security.SecurityMiddleware",
    "lancegate.site.middleware.audit_results",
    "lancegate.site.middleware.name_route",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
ROOT_URLCONF = "lancegate.site.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
                "lancegate_console.navigation.context",
            ],
            "builtins": [
                "django.contrib.humanize.templatetags.humanize",
                "django.templatetags.static",
                "lucide.templatetags.lucide",
                "lancegate_console.formats",
                "lancegate_console.sending",
            ],
        },
    }
]
STATIC_URL = f"{PATH_PREFIX}/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True

AUTH_USER_MODEL = "iam.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
# Cookies are shared by every port of a host, so these must not collide with another Django site's.
SESSION_COOKIE_NAME = "lancegate_session"
CSRF_COOKIE_NAME = "lancegate_csrf"
CSRF_FAILURE_VIEW = "lancegate_console.pages.old_token"
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = f"{PATH_PREFIX}/"
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "frame-src": ["blob:"],  # the PDF viewer
        "object-src": ["'none'"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["lancegate.entrances.api.authentication.CallerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": [],  # authentication refuses strangers, and the door decides the rest
    "DEFAULT_PARSER_CLASSES": ["lancegate.entrances.api.parsing.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "lancegate.entrances.api.errors.handle_exception",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Lancegate",
    "DESCRIPTION": "The management API and the blob gateway.",
    "VERSION": VERSION,
    "COMPONENT_SPLIT_REQUEST": True,
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "AUTHENTICATION_WHITELIST": [],  # the postprocessing hook describes authentication
    "SERVE_AUTHENTICATION": [],
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": ["lancegate.entrances.api.openapi.add_errors_and_blob_route"],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "filters": {
        "request_id": {"()": "lancegate.site.logs.RequestIdFilter"},
        "store_replies": {"()": "lancegate.site.logs.StoreReplyFilter"},
    },
    "formatters": {
        "text": {"format": "%(asctime)s %(levelname)s %(name)s %(request_id)s: %(message)s"},
        "json": {
            "()": "pythonjsonlogger.json.JsonFormatter",
            "fmt": "%(levelname)s%(name)s%(message)s",
            "timestamp": True,
        },
    },
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "filters": ["request_id", "store_replies"],
            "formatter": env.str("LOG_FORMAT", "text"),
        }
    },
    "root": {"handlers": ["stderr"], "level": env.str("LOG_LEVEL", "WARNING").upper()},
    "loggers": {"django": {"handlers": []}, "django.request": {"level": "ERROR"}},
}
