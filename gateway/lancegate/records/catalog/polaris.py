"""The calls to Apache Polaris that a catalog needs: tokens, namespaces and generic tables."""

import functools
import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from lancegate.core.errors import NamespaceNotEmpty, TableExists, TableUnreadable, Unavailable
from lancegate.core.names import is_usable_part

logger = logging.getLogger(__name__)

LANCE = "lance"
PAGE_SIZE = 500
MAX_PAGES = 10_000
PLACES = 8  # the most concurrent calls, so that a hung Polaris cannot take the threads that other catalogs need
_TIMEOUT = httpx.Timeout(5, connect=2)
_TOKEN_ENDED = (401, 419)
_SEPARATOR = "\x1f"

Path = tuple[str, ...]
Value = TypeVar("Value")


class Refused(TableUnreadable):
    """Polaris refused the request. Its message is only logged, as it may name things hidden from the caller."""

    def __init__(self, message: str, setting: str, answer: int = 0, kind: str = "") -> None:
        super().__init__(message, field=setting)
        self.answer, self.kind = answer, kind


class Absent(Refused):
    """Polaris has no such catalog, namespace or table."""


class Withheld(Refused):
    """Polaris denied the principal access. It does so for things that exist, so this never means that one is gone."""


@dataclass(frozen=True)
class Account:
    uri: str
    catalog: str
    client_id: str
    client_secret: str = field(repr=False)
    scope: str
    token_uri: str | None
    realm: str | None


@dataclass(frozen=True)
class GenericTable:
    format: str
    location: str | None
    properties: Mapping[str, str] = field(default_factory=dict)
    doc: str | None = None


@functools.lru_cache(64)
def connect(account: Account) -> "Polaris":
    """The cached client for this account. Threads share it, and so share one token."""
    return Polaris(account)


class Polaris:
    """Raises Unavailable if Polaris is down or slow, and Refused if it says no or answers as Polaris never would."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._base = account.uri if httpx.URL(account.uri).path != "/" else f"{account.uri}/api/catalog"
        self._http = httpx.Client(timeout=_TIMEOUT, headers={"Polaris-Realm": account.realm} if account.realm else {})
        self._token, self._renew_at = "", 0.0
        self._prefix: str | None = None
        self._lock, self._places = threading.Lock(), threading.BoundedSemaphore(PLACES)

    def namespaces(self, parent: Path = ()) -> set[Path]:
        """The namespaces that are direct children of ``parent``."""
        query = {"parent": _SEPARATOR.join(parent)} if parent else {}
        try:
            listed = {tuple(_typed(each, list)) for each in self._pages(self._route(), "namespaces", query)}
        except TypeError:
            raise _not_polaris() from None
        except Absent:
            if not parent:
                raise
            return set()
        return {path for path in listed if path and path[:-1] == parent and is_usable_part(_typed(path[-1], str))}

    def has_namespace(self, path: Path) -> bool:
        """Whether the namespace exists. It lists the tables, as that needs no privilege beyond those of a sweep."""
        with suppress(Absent):
            self._call("GET", self._tables(path), params={"pageToken": "", "pageSize": 1})
            return True
        return False

    def table_names(self, namespace: Path) -> list[str]:
        """The names of the namespace's tables in every format, since only loading a table reveals its format."""
        try:
            listed = list(self._pages(self._tables(namespace), "identifiers", {}))
        except Absent:
            return []
        return list(filter(is_usable_part, (_typed(_typed(each, dict).get("name"), str) for each in listed)))

    def holds_iceberg(self, namespace: Path) -> bool:
        for kind in ("tables", "views"):
            with suppress(Absent):
                if any(self._pages(f"{self._route()}/{_segment(namespace)}/{kind}", "identifiers", {})):
                    return True
        return False

    def load(self, namespace: Path, name: str) -> GenericTable | None:
        try:
            table = _typed(self._call("GET", self._tables(namespace, name)).get("table"), dict)
        except Absent:
            return None
        location = _typed(table.get("base-location") or "", str) or None
        properties = _typed(table.get("properties") or {}, dict)
        return GenericTable(_typed(table.get("format"), str).lower(), location, properties, table.get("doc"))

    def create(self, namespace: Path, name: str, table: GenericTable) -> None:
        body = {"name": name, "format": table.format, "base-location": table.location, "properties": table.properties}
        body |= {"doc": table.doc} if table.doc else {}
        try:
            try:
                self._call("POST", self._tables(namespace), json=body)
            except Absent:
                self.create_namespace(namespace, {})
                self._call("POST", self._tables(namespace), json=body)
        except Refused as error:
            if error.answer == 409:
                raise TableExists(f"Polaris already has a table {name!r} in that namespace.") from None
            raise

    def drop(self, namespace: Path, name: str) -> None:
        self._call("DELETE", self._tables(namespace, name), allow=404)

    def create_namespace(self, path: Path, properties: Mapping[str, str]) -> None:
        """Create the namespace and any missing parents. One that exists is left as it is."""
        body = {"namespace": path, "properties": properties}
        try:
            self._call("POST", self._route(), json=body, allow=409)
        except Absent:
            if len(path) == 1:
                raise
            self.create_namespace(path[:-1], {})
            self._call("POST", self._route(), json=body, allow=409)

    def drop_namespace(self, path: Path) -> None:
        try:
            self._call("DELETE", f"{self._route()}/{_segment(path)}", allow=404)
        except Refused as error:
            if error.answer == 409 or error.kind == "NamespaceNotEmptyException":
                raise NamespaceNotEmpty("In Polaris, the namespace still holds what is not a Lance table.") from None
            raise

    def check(self) -> None:
        """Sign in, find the catalog, and list a little of it."""
        self._call("GET", self._route(), params={"pageToken": "", "pageSize": 1})

    def _route(self) -> str:
        if self._prefix is None:
            config = self._call("GET", "v1/config", params={"warehouse": self._account.catalog})
            given = _typed(config.get("defaults") or {}, dict) | _typed(config.get("overrides") or {}, dict)
            self._prefix = quote(_typed(given.get("prefix") or self._account.catalog, str), safe="")
        return f"v1/{self._prefix}/namespaces"

    def _tables(self, namespace: Path, name: str | None = None) -> str:
        tables = f"polaris/{self._route()}/{_segment(namespace)}/generic-tables"
        return tables if name is None else f"{tables}/{_segment([name])}"

    def _pages(self, route: str, key: str, query: Mapping[str, str]) -> Iterator[Any]:
        token, seen = "", set[str]()  # an empty token is what asks for paging
        while token not in seen and len(seen) < MAX_PAGES:
            seen.add(token)
            page = self._call("GET", route, params={**query, "pageToken": token, "pageSize": PAGE_SIZE})
            yield from _typed(page.get(key) or [], list)
            if not (token := _typed(page.get("next-page-token") or "", str)):
                return
        raise Refused("Polaris gives a list that never ends.", "polaris.uri")

    def _call(self, method: str, route: str, *, allow: int | None = None, **request: Any) -> dict[str, Any]:
        def send(token: str) -> httpx.Response:
            return self._send(method, f"{self._base}/{route}", headers={"Authorization": f"Bearer {token}"}, **request)

        if not self._places.acquire(timeout=1):
            raise Unavailable("Polaris is too slow to take more requests. Try again.")
        try:
            token = self._current_token()
            if (reply := send(token)).status_code in _TOKEN_ENDED:
                reply = send(self._current_token(ended=token))
        finally:
            self._places.release()
        if reply.status_code in (204, allow):
            return {}
        if reply.is_success:
            return _document(reply)
        problem: dict[str, Any] = {}
        with suppress(Refused):
            problem = _typed(_document(reply).get("error"), dict)
        if not problem and reply.status_code == 404:  # from a proxy, say: it must not pass for "no such table"
            raise _not_polaris()
        if reply.status_code not in (404, 409):
            logger.warning("Polaris refused %s %s: %.300r", method, route, problem.get("message"))
        message, setting = {
            401: ("Polaris does not accept its own token.", "polaris.client-id"),
            403: ("Polaris does not allow the catalog's principal to do that.", "polaris.client-id"),
            404: ("Polaris has no such catalog or namespace.", "polaris.catalog"),
        }.get(reply.status_code, (f"Polaris refused the request (HTTP {reply.status_code}).", "polaris.uri"))
        kind = {403: Withheld, 404: Absent}.get(reply.status_code, Refused)
        raise kind(message, setting, reply.status_code, str(problem.get("type")))

    def _current_token(self, ended: str | None = None) -> str:
        if not self._lock.acquire(timeout=5):
            raise Unavailable("Polaris is slow to give a token. Try again.")
        try:
            if self._token == ended or time.monotonic() >= self._renew_at:
                self._sign_in()
            return self._token
        finally:
            self._lock.release()

    def _sign_in(self) -> None:
        account, asked_at = self._account, time.monotonic()
        form = {"client_id": account.client_id, "client_secret": account.client_secret, "scope": account.scope}
        url = account.token_uri or f"{self._base}/v1/oauth/tokens"
        reply = self._send("POST", url, data={"grant_type": "client_credentials", **form})
        if reply.status_code in (400, 401, 403):
            raise Refused("Polaris does not accept this client ID, secret and scope.", "polaris.client-secret")
        grant = _document(reply)
        token, lifetime = _typed(grant.get("access_token"), str), _typed(grant.get("expires_in") or 3600, int)
        if not (token.isascii() and token.isprintable()):
            raise _not_polaris()
        self._token, self._renew_at = token, asked_at + 0.9 * min(lifetime, 86_400)

    def _send(self, method: str, url: str, **request: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, url, **request)
        except httpx.HTTPError as error:
            raise Unavailable(f"Polaris does not answer ({type(error).__name__}). Try again.") from None
        if reply.is_server_error or reply.status_code == 429:
            raise Unavailable(f"Polaris is failing (HTTP {reply.status_code}). Try again.")
        return reply


def _segment(parts: Sequence[str]) -> str:
    return quote(_SEPARATOR.join(parts), safe="")


def _not_polaris() -> Refused:
    return Refused("The server at polaris.uri does not answer as Polaris does.", "polaris.uri")


def _typed(value: object, kind: type[Value]) -> Value:
    if not isinstance(value, kind):
        raise _not_polaris()
    return value


def _document(reply: httpx.Response) -> dict[str, Any]:
    try:
        return _typed(reply.json(), dict)
    except (ValueError, RecursionError):
        raise _not_polaris() from None
