"""An INSERT for several rows of parameters, in one commit. ``rewrites`` does the same for the other writes."""

from dataclasses import replace

import pyarrow as pa

from lancegate.core.expressions.quoting import quote_name
from lancegate.door.access.tables import OpenTable
from lancegate.door.sql.memory_sources import Pending
from lancegate.door.sql.sql_writes import Changes
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.queries import PARAMETERS, Select
from lancegate.services.sql.script import Cursor, Script, Tokens, word_of
from lancegate.services.sql.statements import copying
from lancegate.services.sql.statements.copying import Copy


def insert(context: Context, script: Script, copy: Copy) -> Rows:
    table, query = copy.target, copy.query
    assert isinstance(table, OpenTable)
    assert query is not None

    def planned(own: Script, tokens: Tokens) -> Copy:
        select = Select(context, own, tokens)
        select.storing = query.storing
        return replace(copy, query=select)

    if together := _over_all_rows(script, query.tokens):
        copy = planned(together, together.tokens)
        rows = copy.rows()
    else:
        pending = context.pending = Pending(table)
        for context.run in range(context.request.runs):  # noqa: B020
            copy = planned(script, query.tokens)
            rows = copy.rows()
            added = pa.Table.from_batches(list(rows.batches), rows.schema)
            pending.add(Changes(pa.array([], pa.uint64()), added=added.to_reader()))
        rows = Rows(rows.schema, pending.changes().added or [])
    written = copying.write(table, rows, copy.flows(rows.schema), context.begin_commit)
    return context.wrote(table.ref, table.branch, written)


def _over_all_rows(script: Script, tokens: Tokens) -> Script | None:
    """For one row of VALUES that reads no table: a query that gives it for each row of the parameters."""
    cursor = Cursor(script, tokens)
    if not cursor.accept("VALUES") or not cursor.sees("(") or "SELECT" in map(word_of, tokens):
        return None
    cells = cursor.bracketed(lambda: cursor.until(","))
    if cursor.next is not None:
        return None
    texts = (script.source(cell, lambda name: f" {quote_name(f'${name}')} ") for cell in cells)
    outputs = (f"({text}) AS c{number}" for number, text in enumerate(texts))
    return Script(f"SELECT {', '.join(outputs)} FROM {quote_name(PARAMETERS)}")
