from lancegate.core.extras import need_extra
from lancegate.site.settings import framework
from lancegate.site.settings.environment import env, secret

OIDC_ISSUER: str = env.str("OIDC_ISSUER", "")
OIDC_CLIENT_ID: str = env.str("OIDC_CLIENT_ID") if OIDC_ISSUER else ""
OIDC_AUDIENCES: list[str] = env.list("OIDC_AUDIENCES", default=[OIDC_CLIENT_ID])
OIDC_SCOPES: list[str] = env.list("OIDC_SCOPES", default=["openid", "profile", "email"])
OIDC_NAME_CLAIM: str = env.str("OIDC_NAME_CLAIM", "preferred_username")
OIDC_GROUPS_CLAIM: str = env.str("OIDC_GROUPS_CLAIM", "")
OIDC_ATTRIBUTE_CLAIMS: list[str] = env.list("OIDC_ATTRIBUTE_CLAIMS", default=[])
OIDC_RENEW_DAYS: float = env.float("OIDC_RENEW_DAYS", 14)

if OIDC_ISSUER:
    need_extra("oidc", "LANCEGATE_OIDC_ISSUER")
    # allauth runs the browser's exchange with the provider. None of its own account pages is routed.
    framework.INSTALLED_APPS += [
        "allauth",
        "allauth.account",
        "allauth.socialaccount",
        "allauth.socialaccount.providers.openid_connect",
    ]
    framework.MIDDLEWARE += ["allauth.account.middleware.AccountMiddleware"]
    ACCOUNT_USER_MODEL_EMAIL_FIELD = None
    ACCOUNT_USER_MODEL_USERNAME_FIELD = "name"
    SOCIALACCOUNT_ADAPTER = "lancegate_console.provider_sign_in.Failures"
    SOCIALACCOUNT_LOGIN_ON_GET = True
    SOCIALACCOUNT_PROVIDERS = {
        "openid_connect": {
            "APPS": [
                {
                    "provider_id": "oidc",
                    "name": "Single sign-on",
                    "client_id": OIDC_CLIENT_ID,
                    "secret": secret("OIDC_CLIENT_SECRET") or "",
                    "settings": {
                        "server_url": OIDC_ISSUER.rstrip("/"),
                        "scope": OIDC_SCOPES,
                        "oauth_pkce_enabled": True,
                    },
                }
            ]
        }
    }
