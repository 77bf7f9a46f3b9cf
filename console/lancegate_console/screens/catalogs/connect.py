"""Snippets that reach this server from each client, with a table that the user may read."""

from itertools import islice
from typing import NamedTuple
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import NotFound
from lancegate.core.names import DEFAULT_CATALOG, TableRef, is_portable_part
from lancegate.door.access import decisions
from lancegate.door.catalogs import listings
from lancegate.records.catalog import registry
from lancegate_console.navigation import Link
from lancegate_console.pages import page

_TABLES_OFFERED = 200
_EXAMPLE = TableRef(DEFAULT_CATALOG, (), "my_table")


class Client(NamedTuple):
    label: str
    install: str
    about: str


CLIENTS = {
    "python": Client("Python", "pip install lancedb", "The stock LanceDB client."),
    "node": Client("Node", "npm install @lancedb/lancedb apache-arrow", "The stock LanceDB client, in an ES module."),
    "java": Client("Java", "", "The Lance Namespace client, from the Maven artifact com.lancedb:lancedb-core."),
    "curl": Client("curl", "", "The Lance Namespace routes, and the management API."),
    "sql": Client("SQL", "pip install lancedb", "SQL over Arrow Flight, with results as Arrow."),
    "agents": Client("Agents", "", "The Model Context Protocol, which only reads. Use the lines for your agent."),
}


def _readable_tables(caller: Caller) -> list[TableRef]:
    """Only names that every client accepts, and that so need no escaping in any snippet."""
    refs = (each.ref for each in listings.usable_tables(caller, None))
    usable = (
        ref for ref in refs if all(map(is_portable_part, ref.parts)) and decisions.may(caller, Action.SELECT, ref)
    )
    return list(islice(usable, _TABLES_OFFERED))


@page("connect", "connect")
def connect(request: HttpRequest, caller: Caller) -> HttpResponse:
    chosen = request.GET.get("client", "python")
    if chosen not in CLIENTS:
        raise NotFound(f"There is no snippet for {chosen[:50]!r}.")
    tables = _readable_tables(caller)
    table = TableRef.parse(request.GET["table"]) if request.GET.get("table") else next(iter(tables), _EXAMPLE)
    if not all(map(is_portable_part, table.parts)):
        raise NotFound(f"The stock clients cannot name {table}. Rename it, or use SQL.")
    url = request.build_absolute_uri("/").removesuffix("/")
    address = urlsplit(url)
    host = address.netloc.removesuffix(f":{address.port}")
    values = {
        "url": url,
        "flight": f"{'grpc+tls' if request.is_secure() else 'grpc'}://{host}:{int(request.get_port()) + 1}",
        "table": table,
        "sql_name": ".".join(f'"{part}"' for part in table.parts),
        "namespace": [] if registry.is_default(table.namespace) else table.path,
    }
    snippet = render_to_string(f"catalogs/connect/{chosen}.txt", values).strip()
    context = values | {
        "clients": CLIENTS,
        "chosen": chosen,
        "is_example": table is _EXAMPLE,
        "client": CLIENTS[chosen],
        "tables": tables if table in tables else [table, *tables],
        "snippet": snippet,
        "agents": [each.removeprefix("# ").split("\n", 1) for each in snippet.split("\n\n")]
        if chosen == "agents"
        else [],
    }
    return render(request, "catalogs/connect/page.html", context | {"title": "Connect"})


sections = [Link("Connect", "connect", "plug", 80)]
