"""LanceDB's ``branches.diff`` and ``branches.cherry_pick``. Here a cherry-pick publishes the whole branch."""

from typing import Any

from lancegate.core.checks import ChecksFailed, raise_if_failed
from lancegate.core.diffs import ColumnShape, DiffTooLarge, IndexShape
from lancegate.core.errors import Conflict
from lancegate.core.names import LATEST, At
from lancegate.door.reads import scanning
from lancegate.door.versions import diffs, publishing, references
from lancegate.door.versions.diffs import Comparison
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.replies import json_reply
from lancegate.entrances.protocol.routing import table_route


def _compare(call: Call) -> Comparison:
    return diffs.open_comparison(call.caller, call.table, LATEST, At(branch=call.body.required_text("from_branch")))


def _column(column: ColumnShape) -> dict[str, Any]:
    return {"name": column.name, "dataType": column.type, "nullable": column.nullable}


def _index(index: IndexShape) -> dict[str, Any]:
    return {"indexName": index.name, "columns": index.columns, "indexType": index.type, "status": "done"}


def _row_summary(comparison: Comparison, on_main: int) -> dict[str, Any]:
    try:
        rows = comparison.rows()
    except DiffTooLarge:
        rows = None
    return {
        "unchanged": on_main - rows.removed - rows.changed if rows else 0,
        "newOnBase": rows.removed if rows else 0,
        "newOnBranch": rows.added if rows else 0,
        "inputsChanged": rows.changed if rows else 0,
        "staleRecompute": 0,
        "deltaAvailable": rows is not None,
    }


def _error(error: Conflict) -> dict[str, str]:
    """Map a conflict to one of the few error codes that the client knows."""
    codes = {publishing.NotFromMain: "parentNotMain", ChecksFailed: "rowsChanged"}
    return {"code": codes.get(type(error), "baseMoved"), "message": error.message}


def _diff(call: Call, comparison: Comparison) -> dict[str, Any]:
    outline, on_main = comparison.outline, scanning.count(comparison.before)
    branch = references.get_branch(comparison.before, call.body.required_text("from_branch"))
    return {
        "fromBranch": branch.name,
        "parentVersion": branch.parent_version,
        "mainVersion": outline.before.version,
        "branchVersion": outline.after.version,
        "baseMoved": outline.before != branch.fork,
        "rowCountMain": on_main,
        "rowCountBranch": scanning.count(comparison.after),
        "rowSummary": _row_summary(comparison, on_main),
        "addedColumns": [_column(each.after) for each in outline.columns if each.after and not each.before],
        "removedColumns": [_column(each.before) for each in outline.columns if each.before and not each.after],
        "changedColumns": [
            {"name": each.after.name, "main": _column(each.before), "branch": _column(each.after)}
            for each in outline.columns
            if each.before and each.after
        ],
        "addedIndexes": [_index(index) for index in outline.added_indexes],
        "removedIndexes": [_index(index) for index in outline.removed_indexes],
        "errors": [],
    }


def diff(call: Call) -> object:
    comparison = _compare(call)
    described, obstacle = _diff(call, comparison), publishing.obstacle(comparison.before, comparison.after)
    return described | {"errors": [_error(obstacle)] if obstacle else []}


def _publish(call: Call, *, done: str, failed: str) -> object:
    name, dry_run = call.body.required_text("from_branch"), call.body.flag("dry_run")
    main = publishing.open_to_publish(call.caller, call.table, f"publish branch {name}", dry_run=dry_run)
    comparison = _compare(call)
    described = _diff(call, comparison)
    reply = {"diff": described, "preview": {"promotedColumns": [each["name"] for each in described["addedColumns"]]}}
    try:
        outcome = publishing.publish_branch(main, name, version=comparison.after.version, dry_run=dry_run)
        raise_if_failed(outcome.findings)
    except Conflict as error:
        described["errors"].append(_error(error))
        return json_reply(reply | {"status": failed} | error.body(), status=409)
    return reply | ({"status": "ready"} if dry_run else {"status": done, "mainVersionAfter": outcome.version})


@replayed
def cherry_pick(call: Call) -> object:
    return _publish(call, done="cherryPicked", failed="failed")


@replayed
def merge(call: Call) -> object:
    """The older name of the route, with its own words for how it ended."""
    return _publish(call, done="merged", failed="rejected")


routes = [
    table_route("branches/diff", diff),
    table_route("branches/cherry_pick", cherry_pick),
    table_route("branches/merge", merge),
]
