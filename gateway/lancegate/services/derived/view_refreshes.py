"""Refreshes a materialized view: incrementally if its query works row by row, and otherwise in full.

An incremental refresh runs the query on the source's removed rows, as they were, and on its added rows. The first
result is deleted from the view, and the second is inserted.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa
from django.conf import settings
from sqlglot import exp

from lancegate.core.arrow.columns import type_name, widened
from lancegate.core.arrow.spools import spooled
from lancegate.core.errors import SchemaMismatch, Throttled
from lancegate.core.names import TableRef
from lancegate.core.processes import locks
from lancegate.door.access import refreshing
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import view_freshness, view_rows
from lancegate.door.people import carrying
from lancegate.door.reads import scanning
from lancegate.door.sql import table_sources
from lancegate.door.writes.committing import Written
from lancegate.records.views.models import View
from lancegate.services.automation.job_runs import JobRun
from lancegate.services.sql import tracing
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.copy_jobs import guarded
from lancegate.services.sql.messages import Request
from lancegate.services.sql.queries import Select
from lancegate.services.sql.script import word_of
from lancegate.services.sql.session_values import USER_WORDS
from lancegate.services.sql.worker import RECURSION_LIMIT

_BY_CHANCE = ("random", "rand", "uuid")


def refresh(job: JobRun, ref: TableRef, *, is_full: bool = False) -> dict[str, Any]:
    """Refresh the view with the rights of the job's caller. Returns a statement's status, with the ``mode``."""
    sys.setrecursionlimit(RECURSION_LIMIT)
    table = refreshing.open_to_refresh(job.caller, ref)
    with ExitStack() as held:
        _wait_for_refresh_lock(job, table, held)
        run = _Run(job, table.latest(), held)
        job.progress("reading", 0.05)
        reason = "it was asked for." if is_full else run.why_not_incremental()
        written = None if reason else run.incremental()
        mode = "rebuild" if written is None else "incremental"
        if written is None:
            job.log(f"All rows are checked, as {reason or 'what has changed since the last refresh cannot be told.'}")
            written = run.rebuild()
    operation = "CREATE" if job.options.get("is_first") else "REFRESH"
    return {
        "status": "ok",
        "operation": f"{operation} MATERIALIZED VIEW",
        "name": str(ref),
        "version": written.version,
        "rows_affected": written.inserted + written.deleted,
        "mode": mode,
        "rows_added": written.inserted,
        "rows_removed": written.deleted,
    }


def _wait_for_refresh_lock(job: JobRun, table: OpenTable, held: ExitStack) -> None:
    while True:
        with suppress(Throttled):
            return held.enter_context(locks.hold(f"refresh {table.id}", 2))
        job.progress("waiting for another refresh", 0.01)


class _Run:
    """One refresh. It reads one version of each source, however often the query is planned."""

    def __init__(self, job: JobRun, table: OpenTable, files: ExitStack) -> None:
        self._job, self._table, self._files = job, table, files
        self._view = View.objects.prefetch_related("sources").get(id=table.id)
        self._context = Context(Request(job.caller, self._view.query), begin_commit=lambda: None)
        self._refresh = view_rows.Refresh(table, self._view, job.progress)
        with guarded(job.abort, settings.SQL_SECONDS):
            self._select, query = self._planned()
            self._why_not_piecewise = _why_not_piecewise(self._select, query)
        self._check_types(query.schema)
        flows = zip(map(table.field, self._view.columns), tracing.trace(self._select, query.schema.names), strict=True)
        carrying.carry(table.id, list(flows), only_new=True)  # a view that it reads may have been replaced
        opened = self._context.opened
        opened |= {key: scanning.drained(source).without_fresh_rows() for key, source in opened.items()}
        self._marks = [view_freshness.mark_of(each) for each in opened.values() if not each.at.is_pinned]

    def _planned(self) -> tuple[Select, table_sources.Query]:
        select = Select.of_view(self._context, self._view)
        return select, select.plan(for_copying=True, unrestricted=True)

    def _check_types(self, schema: pa.Schema) -> None:
        """Refuse a query whose types no longer fit the view's, since a cast could silently lose part of a value."""
        for name, given in zip(self._view.columns, widened(schema), strict=True):
            stored = self._table.field(name)
            if _family(given) != _family(table_sources.value_field(stored)):
                raise SchemaMismatch(
                    f"The query now gives {type_name(given)} for the column {name!r}, which holds "
                    f"{type_name(stored)}. Drop {self._table.ref} and make it again."
                )

    def why_not_incremental(self) -> str | None:
        if self._view.reflects is None:
            return "its rows are not known to match any version of its sources."
        if self._view.version != self._table.version:
            return "the view has a version that its refresh did not record."
        return self._why_not_piecewise or (None if self._marks else "it reads a tag or a past version.")

    def incremental(self) -> Written | None:
        ((key, source),) = self._context.opened.items()
        marks = self._view.reflects or []
        before = view_freshness.as_it_was(source, marks[0]) if len(marks) == 1 else None
        (mention,) = (each for select in self._select.with_views() for each in select.mentions if each.table)
        columns = source.schema.names if mention.names is None else list(mention.names.values())
        if before is None or (changed := view_rows.changed_rows(before, source, columns)) is None:
            return None
        try:
            self._context.opened[key] = before
            old = self._rows(changed[0])
        finally:
            self._context.opened[key] = source
        with suppress(view_rows.NotInView):
            return self._refresh.replace_some(old, self._rows(changed[1]), self._marks)
        return None

    def rebuild(self) -> Written:
        """Run the query on all rows. One that works row by row has no time limit."""
        seconds = settings.SQL_SECONDS if self._why_not_piecewise else None
        return self._refresh.replace_all(self._rows(None, seconds), self._marks)

    def _rows(self, row_ids: Any, seconds: float | None = None) -> view_rows.Rows:
        """What the query gives on these rows of its one source, or on all rows."""
        fields = [self._table.field(name) for name in self._view.columns]
        schema, count = pa.schema(map(table_sources.value_field, fields)), 0

        def batches() -> Iterator[pa.RecordBatch]:
            nonlocal count
            select, query = self._planned()
            for scan in select.sources.values():
                scan.stream(row_ids)
            for batch in query.batches():
                count += len(batch)
                self._job.progress("reading", 0.1)
                yield pa.record_batch(list(map(table_sources.cast, batch.columns, fields)), schema=schema)

        with guarded(self._job.abort, seconds):
            given = Rows(schema, batches() if row_ids is None or len(row_ids) else []).for_disk()
            spool = self._files.enter_context(spooled(schema, given, settings.SPOOL))
        return view_rows.Rows(spool, count)


def _family(field: pa.Field) -> str:
    """A key that is equal for types that hold the same values, whatever their layout and their children's names."""
    kind = field.type.storage_type if isinstance(field.type, pa.BaseExtensionType) else field.type
    if pa.types.is_dictionary(kind):
        return _family(field.with_type(kind.value_type))
    if kind.num_fields:
        return str([_family(kind.field(number)) for number in range(kind.num_fields)])
    return str(kind).removeprefix("large_").removesuffix("_view")


def _why_not_piecewise(select: Select, query: table_sources.Query) -> str | None:
    if any(type(scan) is not table_sources.Scan for scan in select.sources.values()):
        return "it has a search."
    trees = [each.tree for each in select.with_views()]
    if any(call.name.lower() in _BY_CHANCE for tree in trees for call in tree.find_all(exp.Anonymous)):
        return "it depends on chance."
    if any(word_of(token) in USER_WORDS for each in select.with_views() for token in each.tokens):
        return "it depends on who refreshes it."
    if any(scanning.ROW_ID in scan.schema.names for scan in select.sources.values()):
        return "it reads row ids, which change when rows move."
    return query.why_not_piecewise()
