"""Carries out UPDATE, DELETE and MERGE with one query, which says for each row what becomes of it.

So they take any expression, join or subquery that SELECT does, and see the table as a SELECT by their caller would.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings
from sqlglot import exp

from lancegate.core.actions import Action
from lancegate.core.arrow.spools import Spool, spooled
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name
from lancegate.core.names import TableRef
from lancegate.door.access.tables import OpenTable
from lancegate.door.people import carrying
from lancegate.door.reads.scanning import ROW_ID
from lancegate.door.sql import sql_writes, table_sources
from lancegate.door.sql.memory_sources import Pending
from lancegate.services.sql import tracing
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.queries import Select
from lancegate.services.sql.script import Script, is_name, word_of

_CLAUSE = "clause"


@dataclass(frozen=True)
class Target:
    ref: TableRef
    text: str  # the table as written in a FROM clause
    alias: str  # the name that qualifies its columns

    def is_called(self, name: str) -> bool:
        return name.lower() == self.alias.strip('"`').lower()


@dataclass(frozen=True)
class Clause:
    """A row goes to the first clause whose test it passes. One with no action leaves it alone."""

    action: Action | None
    test: str | None  # None only in a statement of one clause
    values: dict[str, str]  # by column


class Rewrite:
    """``before`` and ``after`` are what surrounds the target in the query's FROM clause."""

    def __init__(
        self, context: Context, target: Target, clauses: list[Clause], *, before: str = "", after: str
    ) -> None:
        self._context, self._target, self._clauses = context, target, clauses
        self._before, self._after = before, after
        self._has_carried = False

    def run(self, table: OpenTable) -> Rows:
        for name in self._columns(Action.UPDATE):
            table.clear_field(name)
        script, _ = self._script()
        sources = Select(self._context, script).checkpoint_sources(table)
        written = sql_writes.apply(table, partial(self._work_out_all, sources))
        if pending := self._context.pending:
            return self._context.status(table.ref, branch=table.branch, version=written.version, rows=pending.count)
        return self._context.wrote(table.ref, table.branch, written)

    def _columns(self, action: Action) -> list[str]:
        return list(dict.fromkeys(name for each in self._clauses if each.action is action for name in each.values))

    def _assigned(self, clause: Clause) -> dict[str, str]:
        kept = self._columns(Action.UPDATE) if clause.action is Action.UPDATE else []
        return {name: f"{self._target.alias}.{quote_name(name)}" for name in kept} | clause.values

    def _is_guarded(self, text: str) -> bool:
        """Whether the expression needs a CASE around it, so that it cannot fail on the rows of other clauses."""
        return any(each.test for each in self._clauses) and not _is_column(text)

    def _script(self) -> tuple[Script, int]:
        """The query, and where in it the target is named."""
        tests = [f"WHEN {each.test} THEN {number}" for number, each in enumerate(self._clauses) if each.test]
        choice = f"CASE {' '.join(tests)} END" if tests else "0"
        outputs = [f"{self._target.alias}.{ROW_ID}", f"{choice} AS {_CLAUSE}"]
        for number, clause in enumerate(self._clauses):
            for name, text in self._assigned(clause).items():
                value = f"CASE WHEN {choice} = {number} THEN ({text}) END" if self._is_guarded(text) else text
                outputs.append(f"({value}) AS {quote_name(f'{number} {name}')}")
        head = f"SELECT {', '.join(outputs)} FROM {self._before}"
        return Script(f"{head}{self._target.text}{self._after}"), len(head)

    @contextmanager
    def _work_out_all(self, sources: dict[int, OpenTable], table: OpenTable) -> Iterator[sql_writes.Changes]:
        """With several rows of parameters, each run sees what the earlier ones did."""
        context = self._context
        context.opened.clear()  # what was opened before the write lock was taken may be out of date
        with ExitStack() as stack:
            if context.request.runs == 1:
                changes = stack.enter_context(self._work_out(sources, table))
            else:
                pending = context.pending = Pending(table)
                for context.run in range(context.request.runs):  # noqa: B020
                    with self._work_out(sources, table) as own:
                        pending.add(own)
                changes = pending.changes()
            context.begin_commit()
            yield changes

    @contextmanager
    def _work_out(self, sources: dict[int, OpenTable], table: OpenTable) -> Iterator[sql_writes.Changes]:
        script, place = self._script()
        query = Select(self._context, script)
        query.storing = [None, None, *(table.field(name) for each in self._clauses for name in self._assigned(each))]
        found = query.rows(for_copying=True, held=sources | {place: table})
        with ExitStack() as stack:
            spool = stack.enter_context(spooled(found.schema, found.for_disk(), settings.SPOOL))
            deleted, updated = (self._row_ids(spool, action) for action in (Action.DELETE, Action.UPDATE))
            deleted = deleted.unique()
            if len(pa.concat_arrays([deleted, updated]).unique()) < len(deleted) + len(updated):
                raise InvalidInput("The statement is ambiguous: it would change one row of the table several times.")
            changed, added = (
                stack.enter_context(self._values(table, spool, action).stored())[0]
                if any(self._rows_of(spool, action))
                else None
                for action in (Action.UPDATE, Action.INSERT)
            )
            if (changed is not None or added is not None) and not self._has_carried:
                carrying.carry(table.id, self._flows(query, table))
                self._has_carried = True
            yield sql_writes.Changes(deleted, changed, added)

    def _flows(self, query: Select, table: OpenTable) -> carrying.Flows:
        """The source columns of each assigned value.

        Call it after the query has run, since it changes the query's tree.
        """
        assigned = [pair for clause in self._clauses for pair in self._assigned(clause).items()]
        for output, (_, text) in zip(query.tree.expressions[2:], assigned, strict=True):
            if self._is_guarded(text):
                guard = output.find(exp.Case)
                guard.replace(guard.args["ifs"][0].args["true"])
        traced = tracing.trace(query, query.outputs)[2:]
        return [(table.field(name), flows) for (name, _), flows in zip(assigned, traced, strict=True)]

    def _rows_of(self, spool: Spool, action: Action) -> Iterator[tuple[int, pa.RecordBatch]]:
        numbers = [number for number, clause in enumerate(self._clauses) if clause.action is action]
        for batch in spool if numbers else ():
            for number in numbers:
                if len(own := batch.filter(pc.equal(batch[_CLAUSE], number))):
                    yield number, own

    def _row_ids(self, spool: Spool, action: Action) -> pa.Array:
        return pa.chunked_array(
            [rows[ROW_ID] for _, rows in self._rows_of(spool, action)], pa.uint64()
        ).combine_chunks()

    def _values(self, table: OpenTable, spool: Spool, action: Action) -> Rows:
        fields = [table.field(name) for name in self._columns(action)]
        place = [pa.field(ROW_ID, pa.uint64())] if action is Action.UPDATE else []
        schema = pa.schema([*map(table_sources.value_field, fields), *place])

        def shaped(number: int, rows: pa.RecordBatch) -> pa.RecordBatch:
            given = dict(zip(rows.schema.names, rows.columns, strict=True))
            columns = [
                table_sources.cast(given.get(f"{number} {each.name}", pa.nulls(len(rows))), each) for each in fields
            ]
            return pa.record_batch([*columns, *[rows[ROW_ID]] * len(place)], schema=schema)

        return Rows(schema, (shaped(*each) for each in self._rows_of(spool, action)))


def _is_column(text: str) -> bool:
    tokens = Script(text).tokens
    return all(map(is_name, tokens[::2])) and all(word_of(token) == "." for token in tokens[1::2])
