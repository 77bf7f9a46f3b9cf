"""Insert, multipart writes, merge, update and delete."""

import uuid
from typing import Any

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.writes import merges, multipart, row_writes
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.routing import table_route

Reply = dict[str, Any]


def _open_to_insert(call: Call, detail: str) -> OpenTable:
    return open_table(call.caller, call.table, Action.INSERT, call.head, detail=detail)


def insert(call: Call) -> object:
    overwrite = call.query.choice("mode", "append", "overwrite") == "overwrite"
    if "upload_id" not in call.query:
        return _overwrite(call) if overwrite else _append(call)
    upload_id = call.query.required_text("upload_id")
    table = (
        row_writes.open_to_overwrite(call.caller, call.table, call.head)
        if overwrite
        else _open_to_insert(call, "upload")
    )
    # A part with no id cannot be told from one that is sent again, so it counts as new.
    part_id = call.query.text("upload_part_id") or uuid.uuid4().hex
    multipart.add_part(table, upload_id, part_id, call.rows(), overwrite=overwrite)
    return {}


@replayed
def _append(call: Call) -> Reply:
    written = row_writes.insert(_open_to_insert(call, "insert"), call.rows())
    return {"version": written.version, "num_inserted_rows": written.inserted}


@replayed
def _overwrite(call: Call) -> Reply:
    written = row_writes.overwrite(row_writes.open_to_overwrite(call.caller, call.table, call.head), call.rows())
    return {"version": written.version, "num_inserted_rows": written.inserted}


@replayed
def begin_upload(call: Call) -> Reply:
    return {"upload_id": multipart.begin(_open_to_insert(call, "begin an upload"))}


def complete_upload(call: Call) -> Reply:
    table = _open_to_insert(call, "complete an upload")
    return {"version": multipart.complete(table, call.query.required_text("upload_id")).version}


@replayed
def abort_upload(call: Call) -> None:
    multipart.abort(_open_to_insert(call, "abort an upload"), call.query.required_text("upload_id"))


@replayed
def merge_insert(call: Call) -> Reply:
    query = call.query
    lsm_key = "use_rte" if "use_rte" in query else "use_lsm"
    plan = merges.Merge(
        on=[name.strip("`") for name in query.texts("on") or []],
        update=query.flag("when_matched_update_all"),
        update_where=query.text("when_matched_update_all_filt") or None,
        insert=query.flag("when_not_matched_insert_all"),
        delete_unmatched=query.flag("when_not_matched_by_source_delete"),
        delete_where=query.text("when_not_matched_by_source_delete_filt"),
        use_index=query.flag("use_index", True),
        use_lsm=query.flag(lsm_key) if lsm_key in query else None,
        deadline=call.deadline,
    )
    written = merges.merge(merges.open_to_merge(call.caller, call.table, plan, call.head), call.rows(), plan)
    return {
        "version": written.version,
        "num_inserted_rows": written.inserted,
        "num_updated_rows": written.updated,
        "num_deleted_rows": written.deleted,
        "num_rows": written.deferred or written.inserted + written.updated,
        "num_attempts": 1,
    }


@replayed
def update(call: Call) -> Reply:
    table = open_table(call.caller, call.table, Action.UPDATE, call.head, also=[Action.SELECT], detail="update")
    pairs = call.body.required("updates", call.body.items("updates"))
    if not all(isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs):
        call.body.refuse("updates", "a list of pairs of strings: a column and an SQL expression")
    if len(dict(pairs)) < len(pairs):
        raise InvalidInput("updates names a column twice.")
    written = row_writes.update(table, dict(pairs), call.body.text("predicate"))
    return {"version": written.version, "rows_updated" if call.is_lancedb else "updated_rows": written.updated}


@replayed
def delete(call: Call) -> Reply:
    table = open_table(call.caller, call.table, Action.DELETE, call.head, also=[Action.SELECT], detail="delete")
    written = row_writes.delete(table, call.body.required_text("predicate"))
    return {"version": written.version, "num_deleted_rows": written.deleted}


routes = [
    table_route("insert", insert, takes_arrow=True),
    table_route("multipart_write/create", begin_upload),
    table_route("multipart_write/complete", complete_upload),
    table_route("multipart_write/abort", abort_upload),
    table_route("merge_insert", merge_insert, takes_arrow=True),
    table_route("update", update),
    table_route("delete", delete),
]
