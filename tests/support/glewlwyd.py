"""Glewlwyd, a real OpenID Connect provider, on loopback with a database of its own."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.server import PASSWORD, free_ports, wait_until

CLIENT_ID, CLIENT_SECRET = "lancegate", "a secret of the client's"
# Where Debian puts its parts.
SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
PAGES, MODULES = Path("/usr/share/glewlwyd/webapp"), Path("/usr/lib/glewlwyd")
PROPERTIES = {"groups": "groups", "custom:tenant": "tenant", "preferred_username": "username"}  # by claim


class Glewlwyd:
    """Set up through its own admin API."""

    def __init__(self, http):
        self._http, self.issuer = http, f"{http.base_url}oidc"
        self._send("POST", "auth/", {"username": "admin", "password": "password"})  # as in every new database
        users = http.get("mod/user/database").json()
        for name in ("groups", "tenant"):
            users["parameters"]["data-format"][name] = {"multiple": name == "groups", "read": True, "write": True}
        self._send("PUT", "mod/user/database", users)
        self._send("PUT", "mod/user/database/reset")
        self._send("POST", "mod/plugin/", {"module": "oidc", "name": "oidc", "parameters": self._parameters()})

    def _send(self, method, route, body=None):
        reply = self._http.request(method, route, json=body)
        assert reply.is_success, reply.text

    def _parameters(self):
        key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
        claims = [{"name": claim, "user-property": own, "mandatory": True} for claim, own in PROPERTIES.items()]
        return {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
            "cert": key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode(),
            "claims": [claim | {"type": "string", "on-demand": False, "scope": []} for claim in claims],
            **{f"{kind}-duration": 600 for kind in ("access-token", "refresh-token", "code")},
            **{
                f"auth-type-{kind}-enabled": kind == "code"
                for kind in ("code", "token", "password", "client", "refresh")
            },
            **dict.fromkeys(("pkce-allowed", "pkce-required", "jwks-show", "auth-type-id-token-enabled"), True),
        }

    def add_client(self, redirect):
        client = {"client_id": CLIENT_ID, "name": "Lancegate", "confidential": True, "client_secret": CLIENT_SECRET}
        client |= {"redirect_uri": [redirect], "authorization_type": ["code"], "scope": [], "enabled": True}
        self._send("POST", "client/", client | {"token_endpoint_auth_method": ["client_secret_basic"]})

    def add_user(self, name, **properties):
        self._send("POST", "user/", {"username": name, "password": PASSWORD, "scope": ["openid"], **properties})


@contextmanager
def glewlwyd(folder):
    program = (SCHEMA.exists() and shutil.which("glewlwyd")) or pytest.skip("Debian's glewlwyd is not installed")
    port, pages = free_ports(1), folder / "pages"
    with closing(sqlite3.connect(folder / "database")) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {SCHEMA.read_text()}")
    shutil.copytree(PAGES, pages, ignore=shutil.ignore_patterns("config.json"))
    shutil.copy(
        next(path for path in (PAGES / "config.json/config.json", PAGES / "config.json") if path.is_file()), pages
    )
    settings = {
        "port": port,
        "bind_address": "127.0.0.1",
        "external_url": f"http://127.0.0.1:{port}",
        "login_url": "login.html",
        "api_prefix": "api",
        "static_files_path": f"{pages}/",
        "cookie_secure": 0,
        "log_mode": "console",
        "log_level": "WARNING",
        "admin_scope": "g_admin",
        "profile_scope": "g_profile",
        **{f"{kind}_module_path": str(MODULES / kind) for kind in ("user", "client", "plugin")},
        "user_auth_scheme_module_path": str(MODULES / "scheme"),
    }
    kinds = {"html": "text/html", "css": "text/css", "js": "text/javascript", "json": "application/json"}
    types = ", ".join(f'{{extension = ".{ending}"; mime_type = "{kind}"}}' for ending, kind in kinds.items())
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    lines += [f'database = {{type = "sqlite3"; path = "{folder}/database"}}', f"static_files_mime_types = ({types})"]
    (folder / "settings").write_text("\n".join([*lines, ""]))
    with (
        subprocess.Popen([program, f"--config-file={folder}/settings"]) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", trust_env=False, timeout=60) as http,
    ):

        def answers():
            assert process.poll() is None, "Glewlwyd did not start"
            with suppress(httpx.TransportError):
                return http.get("profile_list")

        try:
            wait_until(answers)
            yield Glewlwyd(http)
        finally:
            process.kill()
