"""Creating, renaming and dropping namespaces and tables, and giving names to tables that clients write."""

from typing import Any

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json
from lancegate.core.names import At, NamespaceRef, TableRef
from lancegate.door.access import decisions
from lancegate.door.catalogs import clones, lifecycle, namespaces, registering, vending
from lancegate.door.catalogs.lifecycle import CreateMode
from lancegate.entrances.protocol import ids
from lancegate.entrances.protocol.arguments import Arguments
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.routes.describe import wants_credentials
from lancegate.entrances.protocol.routing import namespace_route, table_route

Reply = dict[str, Any]

_STABLE_ROW_IDS = "new_table_enable_stable_row_ids"  # LanceDB's own name for the option


def _mode(arguments: Arguments) -> CreateMode:
    return CreateMode(arguments.choice("mode", *CreateMode))


def _namespace(call: Call, action: Action) -> NamespaceRef:
    if call.namespace is None:
        decisions.require(call.caller, action, None)
        raise InvalidInput("The root namespace is the server itself. Name a catalog or a namespace.")
    return call.namespace


@replayed
def create_namespace(call: Call) -> Reply:
    ref, properties = _namespace(call, Action.CREATE_NAMESPACE), call.body.text_map("properties")
    return {"properties": namespaces.create_namespace(call.caller, ref, _mode(call.body), properties)}


@replayed
def drop_namespace(call: Call) -> None:
    namespaces.drop_namespace(
        call.caller,
        _namespace(call, Action.DROP_NAMESPACE),
        cascade=call.body.choice("behavior", "restrict", "cascade") == "cascade",
        missing_ok=call.body.choice("mode", "fail", "skip") == "skip",
    )


def _json_in_query(call: Call, name: str) -> dict[str, str]:
    text = call.query.text(name)
    return Arguments({name: parse_json(text.encode()) if text else None}).text_map(name) or {}


@replayed
def create_table(call: Call) -> Reply:
    properties, stable = (
        _json_in_query(call, "properties"),
        _json_in_query(call, "storage_options").get(_STABLE_ROW_IDS),
    )
    created = lifecycle.create_table(
        call.caller,
        call.table,
        call.rows(),
        _mode(call.query),
        stable_row_ids=None if stable is None else stable.lower() == "true",
        properties=properties,
    )
    reply = {"version": created.version, **_located(registering.location(call.caller, call.table))}
    return reply | ({"properties": properties} if created.is_new and properties else {})


def _located(location: str | None) -> Reply:
    return {} if location is None else {"location": location}


@replayed
def drop_table(call: Call) -> Reply:
    location = registering.location(call.caller, call.table)
    lifecycle.drop_table(call.caller, call.table)
    return {"id": call.id, **_located(location)}


@replayed
def rename_table(call: Call) -> None:
    name, namespace = call.body.required_text("new_table_name"), call.body.texts("new_namespace_id")
    if namespace is None:
        namespace = call.body.texts("new_namespace") or call.id[:-1]
    lifecycle.rename_table(call.caller, call.table, call.table_named([*namespace, name]))


def _clone_source(call: Call) -> TableRef:
    """Clients pass on what the user typed: a table's id, its full name, its ``db://`` URI or its location."""
    text = call.body.required_text("source_location")
    if text.startswith("db://"):
        catalog, _, rest = text.removeprefix("db://").partition("/")
        return ids.table_named([catalog], ids.split_id(rest.replace("/", call.delimiter), call.delimiter))
    if "/" in text:
        return clones.source_at(call.caller, text)
    if text.startswith(f"{call.table.catalog}.") and text.count(".") > 1:
        return TableRef.parse(text)
    return call.table_named(ids.split_id(text, call.delimiter))


@replayed
def clone_table(call: Call) -> None:
    clones.clone_table(
        call.caller,
        _clone_source(call),
        call.table,
        At(call.body.integer("source_version"), call.body.text("source_tag")),
        shallow=call.body.flag("is_shallow", True),
        exist_ok=call.query.flag("exist_ok"),
    )


@replayed
def declare_table(call: Call) -> Reply:
    properties = call.body.text_map("properties") or {}
    location, options = vending.declare_table(
        call.caller, call.table, call.body.text("location"), properties, vend=wants_credentials(call)
    )
    return {"location": location, "properties": properties, **({"storage_options": options} if options else {})}


@replayed
def register_table(call: Call) -> Reply:
    properties = call.body.text_map("properties") or {}
    location = registering.register_table(
        call.caller,
        call.table,
        call.body.required_text("location"),
        replace=call.body.choice("mode", "create", "overwrite") == "overwrite",
        properties=properties,
    )
    return {"location": location, "properties": properties}


@replayed
def deregister_table(call: Call) -> Reply:
    return {"id": call.id, **_located(registering.deregister_table(call.caller, call.table))}


routes = [
    namespace_route("create", create_namespace),
    namespace_route("drop", drop_namespace),
    table_route("create", create_table, takes_arrow=True),
    table_route("drop", drop_table),
    table_route("rename", rename_table),
    table_route("clone", clone_table),
    table_route("declare", declare_table),
    table_route("register", register_table),
    table_route("deregister", deregister_table),
]
