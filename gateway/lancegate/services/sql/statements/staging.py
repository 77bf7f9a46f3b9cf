"""A session's staging branch and its USE, publishing, and tags and branches."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from lancegate.core.actions import Action
from lancegate.core.checks import Checks
from lancegate.core.errors import BranchNotFound, InvalidInput, TagExists, TagNotFound
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.versions import check_branch_name
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import listings
from lancegate.door.versions import publishing, references
from lancegate.records.iam.models import User
from lancegate.records.sql.models import Staging
from lancegate.services.sql import sessions
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor, word_of
from lancegate.services.sql.time_travel import open_at

SETTING = "lance.wap.branch"


def open_to_write(
    context: Context, ref: TableRef, actions: Sequence[Action], *, unrestricted: bool = False
) -> OpenTable:
    """Open the table where the session writes: on main, or on its staging branch, which is made on first use."""
    detail = f"sql {context.report.operation.lower()}"
    opened = partial(
        open_table, context.caller, ref, actions[0], also=actions[1:], unrestricted=unrestricted, detail=detail
    )
    return sessions.open_staged(context.caller, ref, context.staging_branch, opened)


def _read_setting(cursor: Cursor) -> None:
    cursor.accept("SESSION")
    name = ".".join(cursor.dotted_name("a setting's name")).lower()
    if name.removeprefix("ontul.") != SETTING:
        raise InvalidInput(f"There is no setting {name[:200]!r}. The only one is {SETTING}.")


def set_branch(context: Context, cursor: Cursor) -> Rows:
    _read_setting(cursor)
    if not cursor.accept_any("=", "TO"):
        cursor.fail("=")
    if len(cursor.tokens) - cursor.position == 1 and cursor.script.text[cursor.tokens[-1].start] in "'\"`$?":
        return _stage(context, context.read_label(cursor, "a branch's name"))
    return _stage(context, cursor.script.source(cursor.rest("a branch's name")))


def use(context: Context, cursor: Cursor) -> Rows:
    """A single name means a catalog, or else a schema of the present one."""
    request = context.request
    kind = (
        cursor.accept_any("CATALOG", "DATABASE", "SCHEMA", "NAMESPACE")
        if len(cursor.tokens) > 2 and word_of(cursor.tokens[2]) != "."
        else None
    )
    parts = cursor.dotted_name("a catalog's or a schema's name")
    cursor.end()
    is_catalog = kind in ("CATALOG", "DATABASE") or (
        kind is None and any(each.name == parts[0] for each in listings.list_catalogs(context.caller))
    )
    wanted = context.namespace_ref(parts, is_catalog=is_catalog)
    session = _session(context)
    context.begin_commit()
    return context.status(sessions.use(context.caller, session, request.given_namespace or request.namespace, wanted))


def reset_all(context: Context, cursor: Cursor) -> Rows:
    cursor.end()
    session = _session(context)
    context.begin_commit()
    sessions.reset(context.caller, session)
    return context.status("all")


def _session(context: Context) -> str:
    if context.request.session is None:
        raise InvalidInput("A setting lasts for a session, and this request names none.", field="session")
    return context.request.session


def reset_branch(context: Context, cursor: Cursor) -> Rows:
    _read_setting(cursor)
    cursor.end()
    return _stage(context, "")


def _stage(context: Context, branch: str) -> Rows:
    session, caller = _session(context), context.caller
    if branch:
        check_branch_name(branch)
    context.begin_commit()
    if branch:
        Staging.objects.update_or_create({"branch": branch}, user=User.objects.get(name=caller.user), session=session)
    else:
        Staging.objects.filter(user__name=caller.user, session=session).delete()
    return context.status(SETTING, branch=branch or None)


def publish(context: Context, cursor: Cursor) -> Rows:
    ref = context.read_table(cursor)
    branch = context.read_label(cursor, "a branch's name") if cursor.accept("BRANCH") else context.staging_branch
    if branch is None:
        cursor.fail("BRANCH")
    filters = (
        cursor.bracketed(lambda: context.lance_text(cursor.until(","), cursor.script)) if cursor.accept("CHECK") else []
    )
    cursor.end()
    table = publishing.open_to_publish(context.caller, ref, "publish")
    context.begin_commit()
    return context.status(
        ref, version=publishing.publish_branch(table, branch, checks=Checks(filters=tuple(filters))).version
    )


def reference(context: Context, cursor: Cursor) -> Rows:
    """CREATE or DROP, TAG or BRANCH."""
    is_create = context.report.operation.startswith("CREATE")
    is_lenient = cursor.accept("IF", "NOT", "EXISTS") if is_create else cursor.accept("IF", "EXISTS")
    name = context.read_label(cursor, "a name")
    if not cursor.accept_any("ON", "FOR", "FROM", "IN"):
        cursor.fail("ON")
    return change_reference(context, cursor, context.read_table(cursor), context.report.operation, name, is_lenient)


def change_reference(context: Context, cursor: Cursor, ref: TableRef, what: str, name: str, is_lenient: bool) -> Rows:
    at = LATEST
    has_point = what.startswith("CREATE") and cursor.accept_any("VERSION AS OF", "AS OF VERSION")
    point = context.read_constant(cursor) if has_point else None
    cursor.end()
    action = Action.PUBLISH if what.endswith("TAG") else Action.BRANCH
    table = open_table(context.caller, ref, action, detail=f"{what.lower()} {name[:200]}")
    if has_point:
        source = open_at(context, ref, point)
        at = At(source.version, branch=source.branch)
    context.begin_commit()
    with suppress(*([TagExists] if what == "CREATE TAG" else [TagNotFound, BranchNotFound]) * is_lenient):
        if what == "CREATE TAG":
            tag = references.create_tag(table, name, at)
            return context.status(ref, branch=tag.branch, version=tag.version)
        if what == "CREATE BRANCH":
            branch = references.create_branch(table, name, at, exist_ok=is_lenient)
            return context.status(ref, branch=name, version=branch.parent_version)
        (references.delete_tag if what == "DROP TAG" else references.delete_branch)(table, name)
    return context.status(ref)
