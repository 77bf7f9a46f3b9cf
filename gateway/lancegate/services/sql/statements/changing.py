"""UPDATE, DELETE and MERGE, read into the clauses that ``rewrites`` carries out."""

from dataclasses import dataclass, field

import pyarrow as pa
from sqlglot import exp

from lancegate.core.actions import Action
from lancegate.core.arrow.conforming import check_distinct
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import computing
from lancegate.door.reads.scanning import ROW_ID
from lancegate.door.writes import merges
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.queries import rows_of
from lancegate.services.sql.script import Cursor, Script, Tokens, is_name, without_extensions, word_of
from lancegate.services.sql.statements.copying import check_count
from lancegate.services.sql.statements.inserting import column_named, columns_named
from lancegate.services.sql.statements.rewrites import Clause, Rewrite, Target
from lancegate.services.sql.statements.staging import open_to_write

# The type of the source-to-target join, keyed by (needs source-only rows, needs target-only rows).
_JOINS = {(False, False): "INNER", (True, False): "LEFT", (False, True): "RIGHT", (True, True): "FULL"}
_IN_SOURCE = quote_name("is in the source")


def _read_target(context: Context, cursor: Cursor, *followers: str) -> Target:
    start = cursor.position
    ref = context.read_table(cursor)
    if cursor.sees("VERSION", "AS", "OF"):
        raise InvalidInput("A past version cannot be changed. To write to a branch, SET lance.wap.branch.")
    if cursor.accept("AS") or (cursor.next and is_name(cursor.next) and word_of(cursor.next) not in followers):
        cursor.name("an alias")
    tokens = cursor.tokens[start : cursor.position]
    return Target(ref, cursor.script.source(tokens), cursor.script.source(tokens[-1:]))


def _read_assignments(cursor: Cursor, target: Target, *stop_words: str) -> list[tuple[str, Tokens]]:
    def assignment() -> tuple[str, Tokens]:
        start = cursor.position
        *outer, name = cursor.dotted_name("a column's name")
        if outer and not target.is_called(outer[-1]):
            cursor.script.fail("Only a whole column of the target can be set.", cursor.tokens[start].start)
        cursor.expect("=")
        return name, cursor.expression(",", *stop_words)

    return cursor.separated(assignment)


def _assigned(script: Script, table: OpenTable, assignments: list[tuple[str, Tokens]]) -> dict[str, str]:
    computing.check_settable(table.schema, [column_named(table, name).name for name, _ in assignments])
    fields = [table.clear_field(column_named(table, name).name) for name, _ in assignments]
    check_distinct(pa.schema(fields))
    return {each.name: script.source(value) for each, (_, value) in zip(fields, assignments, strict=True)}


def _read_joined(cursor: Cursor, keyword: str) -> str:
    """The other tables and the WHERE clause of an UPDATE or a DELETE."""
    others = ""
    if cursor.accept(keyword):
        others = f", {cursor.script.source(cursor.until('WHERE', what='a table'))}"
    where = f" WHERE ({cursor.script.source(cursor.expression())})" if cursor.accept("WHERE") else ""
    cursor.end()
    return others + where


def update(context: Context, cursor: Cursor) -> Rows:
    target = _read_target(context, cursor, "SET")
    cursor.expect("SET")
    assignments = _read_assignments(cursor, target, "FROM", "WHERE")
    after = _read_joined(cursor, "FROM")
    table = open_to_write(context, target.ref, [Action.UPDATE, Action.SELECT])
    clause = Clause(Action.UPDATE, None, _assigned(cursor.script, table, assignments))
    return Rewrite(context, target, [clause], after=after).run(table)


def delete(context: Context, cursor: Cursor) -> Rows:
    cursor.expect("FROM")
    target = _read_target(context, cursor, "WHERE", "USING")
    return _delete(context, target, _read_joined(cursor, "USING"))


def truncate(context: Context, cursor: Cursor) -> Rows:
    cursor.accept("TABLE")
    start = cursor.position
    ref = context.read_table(cursor)
    cursor.end()
    return _delete(context, Target(ref, f"{cursor.script.source(cursor.tokens[start:])} AS target", "target"), "")


def _delete(context: Context, target: Target, after: str) -> Rows:
    table = open_to_write(context, target.ref, [Action.DELETE, Action.SELECT])
    return Rewrite(context, target, [Clause(Action.DELETE, None, {})], after=after).run(table)


@dataclass
class _When:
    side: str  # MATCHED, or the side that a row is missing from: TARGET or SOURCE
    condition: Tokens
    action: Action | None = None
    names: list[str] = field(default_factory=list)
    values: list[Tokens] = field(default_factory=list)  # empty means *


def _read_when(cursor: Cursor, target: Target) -> _When:
    cursor.expect("WHEN")
    is_unmatched = cursor.accept("NOT")
    cursor.expect("MATCHED")
    side = "MATCHED"
    if is_unmatched:
        side = "SOURCE" if cursor.accept("BY", "SOURCE") else "TARGET"
        cursor.accept("BY", "TARGET")
    when = _When(side, cursor.expression("THEN") if cursor.accept("AND") else ())
    cursor.expect("THEN")
    if cursor.accept("DO", "NOTHING"):
        return when
    if side == "TARGET":
        cursor.expect("INSERT")
        when.action = Action.INSERT
        if not cursor.accept("*"):
            when.names = cursor.bracketed(lambda: cursor.name("a column's name")) if cursor.sees("(") else []
            cursor.expect("VALUES")
            when.values = cursor.bracketed(lambda: cursor.expression(","))
    elif cursor.accept("DELETE"):
        when.action = Action.DELETE
    else:
        cursor.expect("UPDATE", "SET")
        when.action = Action.UPDATE
        if not (side == "MATCHED" and cursor.accept("*")):
            when.names, when.values = map(list, zip(*_read_assignments(cursor, target, "WHEN"), strict=True))
    return when


def merge(context: Context, cursor: Cursor) -> Rows:
    script = cursor.script
    cursor.expect("INTO")
    target = _read_target(context, cursor, "USING")
    cursor.expect("USING")
    source = cursor.until("ON", what="a table or a query")
    alias, joined = _source_alias(script, source)
    cursor.expect("ON")
    on = cursor.expression("WHEN")
    whens = [_read_when(cursor, target)]
    while cursor.next is not None:
        whens.append(_read_when(cursor, target))
    actions = list(dict.fromkeys(when.action for when in whens if when.action))
    if not actions:
        raise InvalidInput("The merge would do nothing. Ask it to update, insert or delete.")
    table = open_to_write(context, target.ref, [*actions, Action.SELECT])
    if actions != [Action.DELETE]:
        merges.check_merge_key(table, _key_columns(script, on, table, target))

    sides = {when.side for when in whens}
    if "SOURCE" in sides:
        joined = f"(SELECT *, true AS {_IN_SOURCE} FROM {joined}) AS {alias}"
    join = _JOINS["TARGET" in sides, "SOURCE" in sides]
    in_target = f"{target.alias}.{ROW_ID} IS NOT NULL"
    tests = {
        "MATCHED": f"{in_target} AND {_IN_SOURCE}" if "SOURCE" in sides else in_target,
        "TARGET": f"NOT ({in_target})",
        "SOURCE": f"{_IN_SOURCE} IS NULL",
    }
    clauses = []
    for when in whens:
        scope = {"TARGET": alias, "SOURCE": target.alias}.get(when.side)
        condition = f" AND ({_scoped(script.source(when.condition), scope)})" if when.condition else ""
        if when.action in (Action.INSERT, Action.UPDATE) and not when.values:
            values = _same_names(context, table, script.source(source), alias)
        else:
            fields = columns_named(table, when.names) if when.values else []
            check_count(len(when.values), fields)
            texts = map(script.source, when.values)
            values = {each.name: _scoped(text, scope) for each, text in zip(fields, texts, strict=True)}
        clauses.append(Clause(when.action, tests[when.side] + condition, values))
    before, after = f"{joined} {join} JOIN ", f" ON ({script.source(on)})"
    return Rewrite(context, target, clauses, before=before, after=after).run(table)


def _source_alias(script: Script, source: Tokens) -> tuple[str, str]:
    """The name that the source goes by, and its text, with an alias if it needs one."""
    text, tokens = script.source(source), without_extensions(script, source).tokens
    table = script.parse([*Script("SELECT * FROM").tokens, *tokens]).args["from_"].this
    name = table.args["alias"].this if table.alias else table.parts[-1] if isinstance(table, exp.Table) else None
    if isinstance(name, exp.Identifier):
        return quote_name(name.name) if name.quoted else name.name, text
    return "source", f"{text} AS source"


def _scoped(expression: str, alias: str | None) -> str:
    """Qualify the expression's bare columns with ``alias``, for a clause in which only that side has a row."""
    if alias is None:
        return expression
    own = Script(expression)
    columns = own.parse(without_extensions(own, own.tokens).tokens).find_all(exp.Column)
    bare = [each.this.meta["start"] for each in columns if not each.table and not each.find_ancestor(exp.Select)]
    for start in sorted(bare, reverse=True):
        expression = f"{expression[:start]}{alias}.{expression[start:]}"
    return expression


def _same_names(context: Context, table: OpenTable, source: str, alias: str) -> dict[str, str]:
    """What ``*`` stands for: each column of the source, which the target must have."""
    names = rows_of(context, f"SELECT * FROM {source}").schema.names
    return {column_named(table, name).name: f"{alias}.{quote_name(name)}" for name in names}


def _key_columns(script: Script, on: Tokens, table: OpenTable, target: Target) -> set[str]:
    """The target's columns that the ON clause requires to equal something."""
    condition = script.parse(without_extensions(script, on).tokens).unnest()
    names = {name.lower(): name for name in table.schema.names}
    return {
        names[side.name.lower()]
        for test in (condition.flatten() if isinstance(condition, exp.And) else [condition])
        if isinstance(test, exp.EQ)
        for side in (test.left, test.right)
        if isinstance(side, exp.Column)
        and side.name.lower() in names
        and (not side.table or target.is_called(side.table))
    }
