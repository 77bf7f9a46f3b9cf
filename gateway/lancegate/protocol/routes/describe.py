"""Describe and exists, for tables."""

from typing import Any

from django.http import HttpResponse

from lancegate.core.names import At
from lancegate.door import descriptions
from lancegate.protocol import json_schemas
from lancegate.protocol.calls import Call
from lancegate.protocol.replies import json_reply
from lancegate.protocol.routing import table_route


def describe_table(call: Call) -> HttpResponse:
    at = At(call.at.version, call.body.text("tag"), call.branch)
    table = descriptions.open_to_describe(call.caller, call.table, at)
    reply: dict[str, Any] = {
        "table": table.ref.name,
        "namespace": call.id[:-1],
        "version": table.version,
        "schema": json_schemas.schema_to_json(table.schema, for_lancedb=call.is_lancedb),
    }
    if location := descriptions.location(table):
        reply |= {"location": location, "table_uri": location}
    return json_reply(reply, headers={"x-lancedb-version": str(table.version)})


def table_exists(call: Call) -> None:
    descriptions.open_to_describe(call.caller, call.table, call.at)


routes = [table_route("describe", describe_table), table_route("exists", table_exists)]
