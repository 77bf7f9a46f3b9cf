"""Listings of namespaces and tables, and describe and exists for namespaces."""

from typing import Any

from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, is_portable_part
from lancegate.door.catalogs import listings
from lancegate.entrances.protocol import ids
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.paging import page_reply, page_token
from lancegate.entrances.protocol.routing import Route, namespace_route
from lancegate.records.catalog import registry


def list_namespaces(call: Call) -> dict[str, Any]:
    within = call.namespace
    if within is None:
        names = sorted(catalog.name for catalog in listings.list_catalogs(call.caller))
    else:
        names = [ref.path[-1] for ref in listings.list_namespaces(call.caller, within) if not _is_root(call, ref)]
    return page_reply(
        call, "namespaces", (name for name in names if name > page_token(call) and _client_accepts(call, name))
    )


def _is_root(call: Call, ref: NamespaceRef) -> bool:
    """Whether to hide this namespace from a listing.

    A client of one database sees the default namespace as the root, so that is listed only if it has children.
    """
    return bool(call.database) and registry.is_default(ref) and not listings.list_namespaces(call.caller, ref)


def _client_accepts(call: Call, name: str) -> bool:
    """Whether the client can be shown this name. One invalid name makes LanceDB refuse the whole list."""
    return is_portable_part(name) or not (call.is_lancedb or call.database)


def _with_declared(call: Call) -> bool:
    return call.query.flag("include_declared", default=not call.is_lancedb)


def list_tables(call: Call) -> dict[str, Any]:
    return _tables_in(call, call.namespace)


def _tables_in(call: Call, namespace: NamespaceRef | None) -> dict[str, Any]:
    within = registry.with_default(namespace or NamespaceRef(DEFAULT_CATALOG))
    refs = listings.table_names(
        call.caller, within, recursive=False, declared=_with_declared(call), after=(*within.parts, page_token(call))
    )
    return page_reply(call, "tables", (ref.name for ref in refs if _client_accepts(call, ref.name)))


def list_all_tables(call: Call) -> dict[str, Any]:
    """List the root's tables for LanceDB, or the ids of all tables at any depth for the spec's clients."""
    within, delimiter = call.namespace_named([]), call.delimiter
    if call.is_lancedb:
        return _tables_in(call, within)
    after = (*call.database, *ids.split_id(page_token(call), delimiter))
    refs = listings.table_names(call.caller, within, recursive=True, declared=_with_declared(call), after=after)
    names = (ref.parts[len(call.database) :] for ref in refs)
    # A name that holds the delimiter has no id.
    return page_reply(call, "tables", (delimiter.join(name) for name in names if all(delimiter not in p for p in name)))


def describe_namespace(call: Call) -> dict[str, Any]:
    return {"properties": listings.namespace_properties(call.caller, call.namespace)}


def namespace_exists(call: Call) -> None:
    listings.namespace_properties(call.caller, call.namespace)


routes = [
    Route("GET", "/v1/table", list_all_tables),
    namespace_route("list", list_namespaces, method="GET"),
    namespace_route("table/list", list_tables, method="GET"),
    namespace_route("describe", describe_namespace),
    namespace_route("exists", namespace_exists),
]
