"""Indexes. A job builds each one."""

import json
import re
from typing import Any

from django.conf import settings

from lancegate.core.arrow.column_paths import with_list_items
from lancegate.core.errors import InvalidInput
from lancegate.core.searches import Query
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import search
from lancegate.door.upkeep import indexes
from lancegate.door.upkeep.indexes import Index
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.paging import page_reply, page_token
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.routing import table_route
from lancegate.records.jobs.models import ACTIVE, Job
from lancegate.services.automation import jobs

_NOT_OPTIONS = ("id", "identity", "context")
# One type that LanceDB does not know makes it refuse the whole list.
_KNOWN_TYPES = {"BTREE", "BITMAP", "LABEL_LIST", "FM", "FTS"} | {
    f"IVF_{kind}" for kind in ("FLAT", "SQ", "RQ", "PQ", "HNSW_SQ", "HNSW_PQ", "HNSW_FLAT")
}
_KNOWN_SINCE_0_42 = {"NGRAM", "RTREE"}
_PYTHON_CLIENT = re.compile(r"LanceDB-Python-Client/([0-9]{1,9})\.([0-9]{1,9})")


@replayed
def create_index(call: Call) -> dict[str, str]:
    options = {name: value for name, value in call.body.values.items() if name not in _NOT_OPTIONS}
    options |= {"branch": call.branch, "exist_ok": call.either("exist_ok").flag("exist_ok"), "allow_empty": True}
    job = jobs.submit(call.caller, "index", call.table, options, coalesce=True)
    # Callers expect a small build to be done on return. The spec's clients cannot follow a job, so they always wait.
    if not call.is_lancedb or indexes.is_quick_to_build(_inspect(call, "create index")):
        job = jobs.wait(call.caller, job.id, settings.INDEX_WAIT_SECONDS)
        if job.error:
            raise InvalidInput(job.error)
    return {"job_id": str(job.id)}


def _inspect(call: Call, detail: str) -> OpenTable:
    return indexes.open_to_inspect(call.caller, call.table, call.at, detail=detail)


def list_indexes(call: Call) -> dict[str, Any]:
    table = _inspect(call, "list indexes")
    rebuilding = _being_built(call, table)
    entries = (
        {
            "index_name": index.name,
            "index_uuid": index.uuid,
            "columns": [with_list_items(table.schema, column) for column in index.columns],
            "status": "indexing" if index.name in rebuilding else "done",
            "created_at": index.created_at and index.created_at.isoformat(),
            "index_details": json.dumps(index.details),
            "size_bytes": index.size,
            "num_segments": index.segments,
            **_statistics(call, index, rebuilding),
        }
        for index in indexes.list_indexes(table)
        if index.name > page_token(call)
    )
    return page_reply(call, "indexes", entries, lambda entry: str(entry["index_name"]))


def index_stats(call: Call) -> dict[str, Any]:
    table = _inspect(call, "index statistics")
    index = indexes.get_index(table, call.path["name"])
    statistics = _statistics(call, index, _being_built(call, table))
    return statistics | {"distance_type": index.metric, "num_indices": index.segments}


def _statistics(call: Call, index: Index, rebuilding: set[str]) -> dict[str, Any]:
    """Under a row filter the counts are zero. Clients wait until no row is unindexed, so an index that is about to be
    replaced counts as covering none."""
    indexed, unindexed = index.rows_indexed or 0, index.rows_unindexed or 0
    if index.name in rebuilding:
        indexed, unindexed = 0, max(indexed + unindexed, 1)
    return {"index_type": _type_name(call, index), "num_indexed_rows": indexed, "num_unindexed_rows": unindexed}


def _being_built(call: Call, table: OpenTable) -> set[str]:
    if call.at.is_pinned:
        return set()
    active = Job.objects.filter(table_id=table.id, kind="index", state__in=ACTIVE).values_list("options", flat=True)
    return {options["name"] for options in active if options.get("branch", "main") == (table.branch or "main")}


def _type_name(call: Call, index: Index) -> str:
    name = "FTS" if index.type == "inverted" else index.type.upper()
    client = _PYTHON_CLIENT.match(call.header("user-agent") or "")
    is_recent = client is not None and (int(client[1]), int(client[2])) >= (0, 42)
    is_known = name in _KNOWN_TYPES or (is_recent and name in _KNOWN_SINCE_0_42)
    return name if is_known or not call.is_lancedb else "Unknown"


@replayed
def drop_index(call: Call) -> None:
    indexes.drop(call.caller, call.table, call.head, call.path["name"])


def prewarm_index(call: Call) -> None:
    indexes.prewarm(_inspect(call, "prewarm"), call.path["name"])


def prewarm_data(call: Call) -> None:
    """Reading the columns once leaves them in the operating system's cache."""
    table = call.open_to_read("prewarm")
    for _ in search.run(table, Query(columns=call.body.texts("columns")), deadline=call.deadline):
        pass


routes = [
    table_route("create_index", create_index),
    table_route("create_scalar_index", create_index),
    table_route("index/list", list_indexes),
    table_route("index/{name}/stats", index_stats),
    table_route("index/{name}/drop", drop_index),
    table_route("index/{name}/prewarm", prewarm_index),
    table_route("page_cache/prewarm", prewarm_data),
]
