"""A stand-in for Apache Polaris, written to its OpenAPI spec: tokens, configuration, namespaces and generic tables."""

import json
import secrets
import time
from urllib.parse import parse_qsl, unquote

from tests.support.relay import Loopback

CATALOG, PREFIX = "quarry", "prefix-of-quarry"  # a client must take the prefix from the configuration
CLIENT_ID, CLIENT_SECRET = "lancegate-tests", "polaris-secret-5b1e&= 7"
LONGEST_PAGE = 2  # the spec lets a server give fewer than were asked for


def reply(document, status=200):
    return status, {"content-type": "application/json"}, json.dumps(document).encode()


def failure(status, kind, message="Polaris's own words"):
    return reply({"error": {"message": message, "type": kind, "code": status}}, status)


class Polaris(Loopback):
    """``instead(request)`` may answer in its place. The principal has no privilege at or under a path in ``withheld``.

    Like Polaris, it looks a name up before it checks privileges: what is absent gets 404, and what is withheld 403.
    """

    def __init__(self):
        super().__init__()
        self.namespaces, self.tables, self.tokens = set(), {}, {}
        self.withheld = set()
        self.iceberg = {}  # by name: "tables" or "views"
        self.token_seconds, self.instead = 3600, lambda request: None

    @property
    def settings(self):
        return {
            "polaris.uri": f"{self.url}/api/catalog",
            "polaris.catalog": CATALOG,
            "polaris.client-id": CLIENT_ID,
            "polaris.client-secret": CLIENT_SECRET,
        }

    def point(self, name, location, form="lance"):
        """Add a table, as another client of Polaris would."""
        *namespace, last = name.split(".")
        self.namespaces |= {tuple(namespace[: depth + 1]) for depth in range(len(namespace))}
        self.tables[(*namespace, last)] = {"name": last, "format": form, "base-location": location}

    def locations(self):
        return {".".join(name): table["base-location"] for name, table in self.tables.items()}

    def answer(self, request):
        if answer := self.instead(request):
            return answer
        route = [request.method, *map(unquote, request.path.removeprefix("/api/catalog/").split("/"))]
        if route == ["POST", "v1", "oauth", "tokens"]:
            return self._token(dict(parse_qsl(request.body.decode())))
        if route[1] not in ("v1", "polaris"):
            return 404, {}, b"<html>Not found</html>"
        if self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "), 0) <= time.monotonic():
            return failure(401, "NotAuthorizedException")
        match route:
            case ["GET", "v1", "config"] if request.query.get("warehouse") == CATALOG:
                return reply({"defaults": {}, "overrides": {"prefix": PREFIX}})
            case ["GET", "v1", prefix, "namespaces", namespace, "tables" | "views" as kind] if prefix == PREFIX:
                path = tuple(namespace.split("\x1f"))
                names = sorted(name[-1] for name, each in self.iceberg.items() if (name[:-1], each) == (path, kind))
                listed = [{"namespace": path, "name": name} for name in names]
                return self._refusal(path) or _page(request, "identifiers", listed)
            case [method, "v1", prefix, "namespaces", *rest] if prefix == PREFIX:
                return self._namespaces(request, method, *rest)
            case [method, "polaris", "v1", prefix, "namespaces", namespace, "generic-tables", *rest] if (
                prefix == PREFIX
            ):
                return self._tables(request, method, tuple(namespace.split("\x1f")), *rest)
        return failure(404, "NotFoundException")

    def _refusal(self, path):
        return any(path[: len(each)] == each for each in self.withheld) and failure(403, "ForbiddenException")

    def _token(self, form):
        if form.get("grant_type") != "client_credentials":
            return reply({"error": "unsupported_grant_type"}, 400)
        if (form.get("client_id"), form.get("client_secret")) != (CLIENT_ID, CLIENT_SECRET):
            return reply({"error": "invalid_client"}, 401)
        if not form.get("scope", "").startswith("PRINCIPAL_ROLE:"):
            return reply({"error": "invalid_scope"}, 400)
        self.tokens[token := secrets.token_hex()] = time.monotonic() + self.token_seconds
        return reply({"access_token": token, "token_type": "bearer", "expires_in": self.token_seconds})

    def _namespaces(self, request, method, name=None):
        if method == "POST":
            path = tuple(json.loads(request.body)["namespace"])
            if path in self.namespaces:
                return failure(409, "AlreadyExistsException")
            if path[:-1] and path[:-1] not in self.namespaces:
                return failure(404, "NoSuchNamespaceException")
            self.namespaces.add(path)
            return reply({"namespace": path})
        text = name or request.query.get("parent")
        path = tuple(text.split("\x1f")) if text else ()
        if path and path not in self.namespaces:
            return failure(404, "NoSuchNamespaceException")
        if refusal := self._refusal(path):
            return refusal
        if method == "GET":
            return _page(request, "namespaces", sorted(each for each in self.namespaces if each[:-1] == path))
        if any(each[:-1] == path for each in (*self.namespaces, *self.tables, *self.iceberg)):
            return failure(409, "NamespaceNotEmptyException")
        self.namespaces.remove(path)
        return 204, {}, b""

    def _tables(self, request, method, namespace, name=None):
        if namespace not in self.namespaces:
            return failure(404, "NoSuchNamespaceException")
        if name is None and (refusal := self._refusal(namespace)):
            return refusal
        if method == "POST":
            table = json.loads(request.body)
            texts = [table.get("name"), table.get("format"), *table.get("properties", {}).values()]
            if not all(isinstance(each, str) for each in texts):
                return failure(400, "BadRequestException")
            if self.tables.setdefault((*namespace, table["name"]), table) is not table:
                return failure(409, "AlreadyExistsException")
            return reply({"table": table})
        if name is None:
            names = sorted(each[-1] for each in self.tables if each[:-1] == namespace)
            return _page(request, "identifiers", [{"namespace": namespace, "name": each} for each in names])
        if (*namespace, name) not in self.tables:
            return failure(404, "NoSuchTableException")
        if refusal := self._refusal((*namespace, name)):
            return refusal
        if method == "GET":
            return reply({"table": self.tables[(*namespace, name)]})
        del self.tables[(*namespace, name)]
        return 204, {}, b""


def _page(request, key, items):
    """With no ``pageToken`` there is one page. Tokens hold what a careless client would fail to encode."""
    if "pageToken" not in request.query:
        return reply({key: items, "next-page-token": None})
    start = int(request.query["pageToken"].removeprefix("+&=") or 0)
    end = start + min(int(request.query.get("pageSize", LONGEST_PAGE)), LONGEST_PAGE)
    return reply({key: items[start:end], "next-page-token": f"+&={end}" if end < len(items) else None})
