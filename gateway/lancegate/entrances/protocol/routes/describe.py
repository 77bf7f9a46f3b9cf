"""What a table and the server say of themselves."""

from importlib.metadata import version
from typing import Any

from django.conf import settings
from django.http import HttpResponse

from lancegate.core.arrow import json_schemas
from lancegate.core.errors import TableNotFound
from lancegate.core.names import At
from lancegate.door.access import metadata
from lancegate.door.catalogs import descriptions, registering, vending
from lancegate.door.reads import scanning
from lancegate.door.upkeep import indexes
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.replies import json_reply
from lancegate.entrances.protocol.routing import Route, table_route

SMALL_FRAGMENT_ROWS = 100_000  # as LanceDB counts them


def describe_table(call: Call) -> HttpResponse:
    at = At(call.at.version, call.body.text("tag"), call.branch)
    try:
        table = descriptions.open_to_describe(call.caller, call.table, at)
    except TableNotFound:
        if not (location := _declared_location(call)):
            raise
        names = {"table": call.table.name, "namespace": call.id[:-1]}
        options = vending.for_declared(call.caller, call.table) if wants_credentials(call) else None
        return json_reply(names | _located(location, options) | {"is_only_declared": True})
    reply: dict[str, Any] = {
        "table": table.ref.name,
        "namespace": call.id[:-1],
        "version": table.version,
        "schema": json_schemas.schema_to_json(table.schema, for_lancedb=call.is_lancedb),
    }
    if not call.is_lancedb:
        reply |= {"metadata": reply["schema"].get("metadata", {}), "properties": table.record.properties}
        reply["is_only_declared"] = False
        if call.either("load_detailed_metadata").flag("load_detailed_metadata") and (layout := metadata.layout(table)):
            reply["stats"] = {"num_deleted_rows": layout.deleted_rows, "num_fragments": len(layout.fragment_rows)}
    if location := descriptions.location(table):
        reply |= _located(location, vending.for_table(table) if wants_credentials(call) else None)
    return json_reply(reply, headers={"x-lancedb-version": str(table.version), "x-lancedb-blob-ranges": "1"})


def wants_credentials(call: Call) -> bool:
    """Whether to vend credentials.

    The spec leaves the default to us. It is on, except for LanceDB's own client, which never reads storage.
    """
    return call.either("vend_credentials").flag("vend_credentials", not call.is_lancedb)


def _located(location: str, options: vending.StorageOptions | None) -> dict[str, Any]:
    return {"location": location, "table_uri": location, **({"storage_options": options} if options else {})}


def table_exists(call: Call) -> None:
    try:
        descriptions.open_to_describe(call.caller, call.table, call.at)
    except TableNotFound:
        if not _declared_location(call):
            raise


def _declared_location(call: Call) -> str | None:
    """The location of a declared table. None for LanceDB, which cannot open a table that has no version yet."""
    return None if call.is_lancedb else registering.declared_location(call.caller, call.table)


def table_stats(call: Call) -> dict[str, Any]:
    """Under a row filter, every figure but the caller's own count of rows is zero."""
    table = call.open_to_read("stats")
    layout = metadata.layout(table) or descriptions.Layout()
    lengths = sorted(layout.fragment_rows) or [0]
    spread = {f"p{percent}": lengths[len(lengths) * percent // 100] for percent in (25, 50, 75, 99)}
    return {
        "total_bytes": layout.size,
        "num_rows": scanning.count(table),
        "num_deleted_rows": layout.deleted_rows,
        "num_indices": len(indexes.list_indexes(table)),
        "fragment_stats": {
            "num_fragments": len(layout.fragment_rows),
            "num_small_fragments": sum(rows < SMALL_FRAGMENT_ROWS for rows in layout.fragment_rows),
            "lengths": {"min": lengths[0], "max": lengths[-1], "mean": sum(lengths) // len(lengths), **spread},
        },
    }


def server_info(call: Call) -> dict[str, Any]:
    return {
        "query_node": {"release": settings.VERSION, "git_sha": "", "build_date": None},
        "lance_version": version("pylance"),
        "lancedb_version": f"lancegate {settings.VERSION}",
        "function_worker_protocol_version": 0,
    }


routes = [
    table_route("describe", describe_table),
    table_route("exists", table_exists),
    table_route("stats", table_stats),
    Route("GET", "/v1/server/info", server_info),
]
