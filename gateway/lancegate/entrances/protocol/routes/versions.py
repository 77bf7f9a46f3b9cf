"""Versions, restore, tags and branches."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeVar

from lancegate.core.actions import Action
from lancegate.core.names import LATEST, At
from lancegate.core.paging import Page, take_page
from lancegate.core.versions import Branch, Tag, Version
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.versions import history, references
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.routing import table_route
from lancegate.services.versions import versioning

Named = TypeVar("Named", Tag, Branch)

# LanceDB asks for no page and follows no token, so a list with no limit has everything.
EVERYTHING = 2**62


def _open(call: Call, detail: str, at: At = LATEST) -> OpenTable:
    return open_table(call.caller, call.table, Action.SELECT, at, detail=detail)


def _position(call: Call) -> tuple[str, int]:
    limit = call.either("limit").integer("limit", maximum=EVERYTHING)
    return call.either("page_token").text("page_token") or "", limit or EVERYTHING


def _page_by_name(call: Call, items: Sequence[Named]) -> Page[Named]:
    after, limit = _position(call)
    return take_page((item for item in items if item.name > after), limit, attrgetter("name"))


def _present(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _version(version: Version) -> dict[str, Any]:
    return {
        "version": version.version,
        "manifest_path": "",  # required by the spec, but empty so as not to reveal a storage location
        "timestamp_millis": int(version.written_at.timestamp() * 1000),
        "metadata": _present(
            operation=version.operation,
            author=version.author,
            total_rows=None if version.rows is None else str(version.rows),
        ),
    }


def list_versions(call: Call) -> object:
    table = _open(call, "list versions", call.head)
    after, limit = _position(call)
    descending = call.either("descending").flag("descending")
    page = history.list_versions(table, after=after, limit=limit, descending=descending)
    return _present(versions=[_version(version) for version in page.items], page_token=page.next_after)


def describe_version(call: Call) -> object:
    return {"version": _version(history.describe_version(call.open_to_read("describe version")))}


@replayed
def restore(call: Call) -> object:
    return {"version": versioning.restore(call.caller, call.table, call.branch, call.at).version}


def list_tags(call: Call) -> object:
    page = _page_by_name(call, references.list_tags(_open(call, "list tags")))
    tags = {
        tag.name: _present(version=tag.version, branch=tag.branch, manifestSize=tag.manifest_size) for tag in page.items
    }
    return tags if call.is_lancedb else _present(tags=tags, page_token=page.next_after)


def tag_version(call: Call) -> object:
    tag = references.get_tag(_open(call, "read tag"), call.body.required_text("tag"))
    return _present(version=tag.version, branch=tag.branch)


@replayed
def create_tag(call: Call) -> None:
    versioning.create_tag(call.caller, call.table, call.body.required_text("tag"), call.at)


@replayed
def move_tag(call: Call) -> None:
    versioning.move_tag(call.caller, call.table, call.body.required_text("tag"), call.at)


@replayed
def delete_tag(call: Call) -> None:
    versioning.delete_tag(call.caller, call.table, call.body.required_text("tag"))


def list_branches(call: Call) -> object:
    page = _page_by_name(call, references.list_branches(_open(call, "list branches")))
    branches = {
        branch.name: _present(
            parentBranch=branch.parent_branch,
            parentVersion=branch.parent_version,
            createAt=int(branch.created_at.timestamp()),
            manifestSize=branch.manifest_size,
        )
        for branch in page.items
    }
    return _present(branches=branches, page_token=page.next_after)


@replayed
def create_branch(call: Call) -> None:
    name = call.body.required_text("name")
    source = At(call.body.integer("from_version"), branch=call.body.text("from_branch") or None)
    versioning.create_branch(call.caller, call.table, name, source)


@replayed
def delete_branch(call: Call) -> None:
    versioning.delete_branch(call.caller, call.table, call.body.required_text("name"))


routes = [
    table_route("version/list", list_versions),
    table_route("version/describe", describe_version),
    table_route("restore", restore),
    table_route("tags/list", list_tags),
    table_route("tags/version", tag_version),
    table_route("tags/create", create_tag),
    table_route("tags/update", move_tag),
    table_route("tags/delete", delete_tag),
    table_route("branches/list", list_branches),
    table_route("branches/create", create_branch),
    table_route("branches/delete", delete_branch),
]
