"""Plain and materialized views. The statements and their results are those that LanceDB's client expects."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.actions import Action
from lancegate.core.arrow.json_schemas import schema_to_json
from lancegate.core.errors import InvalidInput, TableNotFound
from lancegate.core.names import NamespaceRef, TableRef, join_name
from lancegate.door.access import decisions
from lancegate.door.derived import view_freshness, views
from lancegate.records.catalog.registry import is_default, with_default
from lancegate.records.views import registry
from lancegate.services.derived import view_jobs, view_requests
from lancegate.services.sql import view_drafts
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.messages import STATUS
from lancegate.services.sql.queries import schema_of
from lancegate.services.sql.script import Cursor, word_of
from lancegate.services.sql.statements import copying, showing

_TEXT, _TIME = pa.string(), pa.timestamp("us", "UTC")
_PLAIN = pa.schema({"catalog": _TEXT, "schema": _TEXT, "name": _TEXT, "query": _TEXT, "maker": _TEXT})
_STATE = {"is_fresh": pa.bool_(), "refreshed_at": _TIME, "auto_refresh": pa.bool_(), "error": _TEXT}
_MATERIALIZED = pa.schema([*_PLAIN, *_STATE.items()])


def _is_materialized(context: Context) -> bool:
    return "MATERIALIZED" in context.report.operation


def create(context: Context, cursor: Cursor) -> Rows:
    is_materialized, replaces = _is_materialized(context), "REPLACE" in context.report.operation
    exist_ok = not replaces and cursor.accept("IF", "NOT", "EXISTS")
    ref = context.read_table(cursor)
    names = cursor.bracketed(cursor.name) if cursor.sees("(") else None
    options = view_freshness.refresh_options(context.read_options(cursor)) if is_materialized else {}
    cursor.expect("AS")
    tokens, is_filled = cursor.rest(), True
    for ending in (["WITH", "DATA"], ["WITH", "NO", "DATA"]) if is_materialized else ():
        if len(tokens) > len(ending) and list(map(word_of, tokens[-len(ending) :])) == ending:
            tokens, is_filled = tokens[: -len(ending)], "NO" not in ending
    context.refuse_while_staging()
    decisions.check(context.caller, Action.CREATE_TABLE, ref, detail="create view")
    if exist_ok and (found := registry.find(ref)) and found.is_materialized == is_materialized:
        decisions.note_read(context.caller, Action.CREATE_TABLE, ref, "the view exists")
        if is_materialized:
            return Rows.of(STATUS, [("already_exists", context.report.operation, str(ref), None, None, None)])
        return _description(context, ref)
    draft, schema = view_drafts.draft(context, cursor.script, tokens, names, materialized=is_materialized)
    if not is_materialized:
        context.begin_commit()
        views.create_plain(context.caller, ref, draft, replace=replaces)
        return _description(context, ref, schema)
    if unnamed := [name for name in schema.names if "." in name or "`" in name]:
        raise InvalidInput(f"{unnamed[0]!r} cannot name a column. Give it a name with AS.")
    for name, value in options.items():
        setattr(draft.view, name, value)
    stored = pa.schema(map(copying.new_column, schema))
    context.begin_commit()
    version = views.create_materialized(context.caller, ref, draft, stored)
    if not is_filled:
        return context.status(ref, version=version, rows=0)
    return context.queued(view_jobs.submit(context.caller, ref, is_first=True).id, is_copy=True)


def refresh(context: Context, cursor: Cursor) -> Rows:
    cursor.accept("CONCURRENTLY")  # readers never wait for a refresh
    ref, options = context.read_table(cursor), context.read_options(cursor)
    if not isinstance(is_full := options.pop("full", False), bool) or options:
        raise InvalidInput("A refresh's only option is full, which is true or false.")
    context.begin_unstaged_commit(cursor)
    return context.queued(view_jobs.submit(context.caller, ref, is_full=is_full).id, is_copy=True)


def drop(context: Context, cursor: Cursor) -> Rows:
    missing_ok = cursor.accept("IF", "EXISTS")
    ref = context.read_table(cursor)
    purge = _is_materialized(context) and cursor.accept("PURGE")
    cursor.accept("RESTRICT")
    context.begin_unstaged_commit(cursor)
    with suppress(*[TableNotFound] * (missing_ok and not views.is_taken(ref))):
        view_requests.drop(context.caller, ref, materialized=_is_materialized(context), purge=purge)
    return context.status(ref)


def undrop(context: Context, cursor: Cursor) -> Rows:
    ref = context.read_table(cursor)
    context.begin_unstaged_commit(cursor)
    views.undrop_plain(context.caller, ref)
    return context.status(ref)


def alter(context: Context, cursor: Cursor) -> Rows:
    ref = context.read_table(cursor)
    if _is_materialized(context) and cursor.accept("SET"):
        options = context.read_pairs(cursor)
        context.begin_unstaged_commit(cursor)
        view_freshness.set_options(context.caller, ref, options)
        return context.status(ref)
    cursor.expect("RENAME", "TO")
    parts = cursor.dotted_name("the view's new name")
    target = context.table_ref(parts) if len(parts) > 1 else TableRef(ref.catalog, ref.path, parts[0])
    context.begin_unstaged_commit(cursor)
    view_requests.rename(context.caller, ref, target, materialized=_is_materialized(context))
    return context.status(target)


def describe(context: Context, cursor: Cursor) -> Rows:
    ref = context.read_table(cursor)
    cursor.end()
    return _description(context, ref)


def _description(context: Context, ref: TableRef, schema: pa.Schema | None = None) -> Rows:
    found = view_freshness.describe(context.caller, ref, materialized=_is_materialized(context))
    row = {"name": ref.name, "query": found.query, "maker": found.maker}
    if found.is_materialized:
        state = [getattr(found, name) for name in _STATE]
        return Rows.of(pa.schema(dict.fromkeys(row, _TEXT) | _STATE), [[*row.values(), *state]])
    place = found.place
    home = {
        "lancedb::view::default_db": place.catalog,
        "lancedb::view::default_namespace": "public" if is_default(place) else "$".join(place.path),
    }
    schema = (schema_of(context, ref) if schema is None else schema).with_metadata(home)
    row["schema"] = json.dumps(schema_to_json(schema, for_lancedb=False))
    return Rows.of(pa.schema(dict.fromkeys(row, _TEXT)), [row.values()])


def show(context: Context, cursor: Cursor) -> Rows:
    """With a LIMIT, it lists one namespace in pages, as LanceDB does."""
    is_materialized, is_paged = _is_materialized(context), "LIMIT" in map(word_of, cursor.tokens)
    if is_paged and cursor.accept("IN"):
        path = cursor.name("a schema's name")
        catalog = context.request.namespace.catalog
        within = with_default(NamespaceRef(catalog, () if path == "public" else tuple(path.split("$"))))
    else:
        within = showing.read_place(context, cursor)
    pattern = str(context.read_constant(cursor, "a pattern")) if cursor.accept("LIKE") else "%"
    limit = context.read_constant(cursor, "a number") if cursor.accept("LIMIT") else None
    after = str(context.read_constant(cursor)) if is_paged and cursor.accept("FROM") else ""
    cursor.end()
    if is_paged and (type(limit) is not int or limit < 1):
        raise InvalidInput("The LIMIT must be a whole number above 0.")
    found = [
        (ref, view)
        for ref, view in views.usable(context.caller, within)
        if view.is_materialized == is_materialized
        and (not (is_paged and within.path) or ref.path == within.path)
        and str(ref) > after
        and pc.match_like(ref.name, pattern).as_py()
    ]
    schema = _MATERIALIZED if is_materialized else _PLAIN
    if limit is not None and len(found) > limit:
        schema = schema.with_metadata({"lancedb.next_page_token": str(found[limit - 1][0])})
    rows = (
        [each.ref.catalog, join_name(each.ref.path), each.ref.name, *(getattr(each, name) for name in schema.names[3:])]
        for each in view_freshness.described(context.caller, found[:limit])
    )
    return Rows.of(schema, rows)


def _forms(verbs: str, *, plural: str = "") -> list[str]:
    return [f"{verb} {kind}{plural}" for verb in verbs.split() for kind in ("VIEW", "MATERIALIZED VIEW")]


READING = dict.fromkeys(_forms("DESCRIBE DESC"), describe) | dict.fromkeys(_forms("SHOW", plural="S"), show)
WRITING = {
    **dict.fromkeys((*_forms("CREATE"), "CREATE OR REPLACE VIEW"), create),
    **dict.fromkeys(_forms("ALTER"), alter),
    **dict.fromkeys(_forms("DROP"), drop),
    "UNDROP VIEW": undrop,
    "REFRESH MATERIALIZED VIEW": refresh,
}
