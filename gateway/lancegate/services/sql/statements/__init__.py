"""One function for each kind of statement. Each reads its statement to the end before it acts."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import pyarrow as pa

from lancegate.core.caller import VIEWING_IS_READ_ONLY
from lancegate.core.errors import Forbidden, InvalidInput
from lancegate.services.sql import describing, sessions
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.messages import Mode
from lancegate.services.sql.queries import Select
from lancegate.services.sql.script import Cursor, Script, word_of
from lancegate.services.sql.statements import (
    changing,
    commenting,
    defining,
    definitions,
    erasing,
    generated,
    inserting,
    labelling,
    repeating,
    showing,
    staging,
    trash,
    upkeep,
    views,
)

Statement = Callable[[Context, Cursor], Rows]

_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "FROM", "(")
_REPEATABLE = ("INSERT", "UPDATE", "DELETE", "MERGE")
_NO_ROWS = Rows(pa.schema([]), [])

# Statement handlers, keyed by the statement's first words. The longest match wins.
_READING: dict[str, Statement] = {
    "EXPLAIN": showing.explain,
    **dict.fromkeys(("DESCRIBE", "DESC", "SHOW COLUMNS"), showing.columns),
    **dict.fromkeys(("SHOW CATALOGS", "SHOW DATABASES"), showing.catalogs),
    **dict.fromkeys(("SHOW SCHEMAS", "SHOW NAMESPACES"), showing.schemas),
    "SHOW TABLES": showing.tables,
    "SHOW DROPPED TABLES": trash.show,
    **dict.fromkeys(("SHOW INDEXES", "SHOW INDEX"), showing.indexes),
    **{f"SHOW CREATE {kind}": definitions.show_create for kind in ("TABLE", "VIEW", "MATERIALIZED VIEW")},
    "SHOW VERSIONS": showing.versions,
    "SHOW COLUMN TAGS": labelling.show_tags,
    "SHOW TAGS": showing.tags,
    "SHOW BRANCHES": showing.branches,
    **views.READING,
}
_STATEMENTS: dict[str, Statement] = {
    **_READING,
    **views.WRITING,
    "INSERT": inserting.insert,
    "UPDATE": changing.update,
    "DELETE": changing.delete,
    "ERASE": erasing.erase,
    "TRUNCATE": changing.truncate,
    "MERGE": changing.merge,
    **dict.fromkeys(("CREATE TABLE", "CREATE OR REPLACE TABLE"), defining.create_table),
    "ALTER TABLE": defining.alter_table,
    **{f"COMMENT ON {kind}": commenting.comment for kind in ("TABLE", "COLUMN", "VIEW", "MATERIALIZED VIEW")},
    "REFRESH COLUMN": generated.refresh_column,
    **dict.fromkeys(("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION"), generated.create_function),
    "DROP TABLE": defining.drop_table,
    "UNDROP TABLE": trash.undrop_table,
    **dict.fromkeys(("UNDROP SCHEMA", "UNDROP NAMESPACE"), trash.undrop_schema),
    "PURGE TABLE": trash.purge_table,
    **dict.fromkeys(("CREATE SCHEMA", "CREATE NAMESPACE"), defining.create_schema),
    **dict.fromkeys(("DROP SCHEMA", "DROP NAMESPACE"), defining.drop_schema),
    **dict.fromkeys(("CREATE INDEX", "CREATE OR REPLACE INDEX"), upkeep.create_index),
    "DROP INDEX": upkeep.drop_index,
    "OPTIMIZE": upkeep.optimize,
    **dict.fromkeys(("VACUUM", "EXPIRE SNAPSHOTS"), upkeep.vacuum),
    "CHECKPOINT": upkeep.checkpoint,
    "PREWARM": upkeep.prewarm,
    "USE": staging.use,
    "RESET ALL": staging.reset_all,
    "SET": staging.set_branch,
    **dict.fromkeys(("RESET", "UNSET"), staging.reset_branch),
    "PUBLISH WAP": staging.publish,
    **dict.fromkeys(map(" ".join, product(("CREATE", "DROP"), ("TAG", "BRANCH"))), staging.reference),
}


def execute(context: Context) -> Rows:
    if (request := context.request).session is not None:
        place = sessions.place_used(request.caller, request.session, request.namespace)
        context.request = replace(request, namespace=place, given_namespace=request.namespace)
    script, mode = Script.within_limits(context.request.sql), context.request.mode
    context.report.parameters = script.parameters
    if context.request.runs > 1 and word_of(script.tokens[0]) not in _REPEATABLE:
        raise InvalidInput(f"Only {', '.join(_REPEATABLE)} take several rows of parameters.", field="parameters")
    if word_of(script.tokens[0]) in _QUERY_STARTS:
        return _query(context, script)
    cursor = Cursor(script)
    words = max((each for each in _STATEMENTS if cursor.sees(*each.split())), key=len, default=None)
    if words is None:
        cursor.accept_any(*(each.split()[0] for each in _STATEMENTS))
        script.fail("This is not a statement that Lancegate runs.", (cursor.next or script.tokens[0]).start)
    cursor.expect(*words.split())
    context.report.operation = words
    if mode is Mode.CHECK or (mode is Mode.QUERY and words not in _READING):
        raise InvalidInput(f"Only a query can be used here, not {words}.", field="sql")
    if context.caller.viewed_by and words not in _READING:
        raise Forbidden(VIEWING_IS_READ_ONLY)
    if mode is Mode.SCHEMA:
        read = _READING.get(words)
        return describing.describe(context, script, read and (lambda own: read(own, cursor.ahead())))
    if context.request.runs > 1 and words == "INSERT":
        return repeating.insert(context, script, inserting.read_insert(context, cursor))
    return _STATEMENTS[words](context, cursor)


def _query(context: Context, script: Script) -> Rows:
    query, request = Select(context, script), context.request
    if request.mode is Mode.CHECK:
        context.report.tables = list(dict.fromkeys(map(str, query.refs())))
        return _NO_ROWS
    if request.mode is Mode.SCHEMA:
        return describing.describe(context, script, lambda own: Select(own, script).rows())
    return query.rows()
