"""Gives the rows of a write their computed values. It is handed unmasked rows, and returns nothing to the caller.

A slow function is not called under the write lock. An attempt that needs one raises ``Postponed``, with all that it
needs. ``committing.apply`` lets go of the lock, has that computed, and makes the attempt again with the answers.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

import numpy as np
import pyarrow as pa
from django.conf import settings
from django.db.models import QuerySet

from lancegate.core import computed
from lancegate.core.arrow import conforming
from lancegate.core.arrow.columns import is_binary, is_blob, primary_key
from lancegate.core.arrow.row_streams import Batches
from lancegate.core.arrow.spools import spooled
from lancegate.core.errors import Conflict, Forbidden, InvalidInput, NotFound
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import formulas, functions
from lancegate.door.derived.formulas import Formula
from lancegate.door.derived.functions import Answers, NotYetKnown
from lancegate.engine.blobs.blob_sources import Source, local_path, read_whole, vetted_file
from lancegate.engine.derived import stored_values
from lancegate.engine.format.blob_locator import Locator
from lancegate.engine.reads.scans import ADDRESS, ROW_ID
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import edits
from lancegate.records.derived.models import ComputedValue, FailedValue

Result = TypeVar("Result")

_POSTPONEMENTS = 3  # after this many retries, other writers keep changing the rows, so compute under the lock
_pending: ContextVar[tuple[Answers, ExitStack] | None] = ContextVar("pending", default=None)


class Postponed(Conflict):
    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__("The write needs values that have not been computed yet.")
        self.work = work


def outside_the_lock(write: Callable[[], Result]) -> Result:
    """Call ``write``, which takes the lock and can be redone, until it has every value that it needs."""
    with ExitStack() as files:
        answers = Answers(files)
        files.callback(_pending.reset, _pending.set((answers, files)))
        for _ in range(_POSTPONEMENTS):
            answers.may_call = False
            try:
                return write()
            except Postponed as postponed:
                answers.may_call = True
                postponed.work()
        return write()


def is_slow(schema: pa.Schema) -> bool:
    return any(formula.is_slow for formula in formulas.in_order(schema, computed.declared(schema)))


def check_settable(schema: pa.Schema, names: Collection[str]) -> None:
    for name, declaration in computed.declared(schema).items():
        if name in names:
            raise InvalidInput(f"The column {name!r} is computed from {', '.join(declaration.inputs)}: leave it out.")


def without_computed(rows: Batches, schema: pa.Schema) -> Batches:
    """Strip the computed columns from new rows. Raises if one of them holds anything but nulls."""
    given = computed.given_schema(rows.schema)
    if not (others := [name for name in rows.schema.names if name not in given.names]):
        return rows
    check_settable(schema, () if given.names else others)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            check_settable(schema, [name for name in others if batch[name].null_count < len(batch)])
            yield batch.select(given.names)

    return Batches(given, batches())


def remember(table_id: UUID, good: Iterable[int], failed: dict[int, str], job_id: UUID | None = None) -> None:
    """Record the digests of computed and failed values. They stay valid whether or not a commit follows."""
    values = iter(good)
    while part := list(itertools.islice(values, 10_000)):
        ComputedValue.objects.bulk_create([ComputedValue(each) for each in sorted(part)], ignore_conflicts=True)
    FailedValue.objects.bulk_create(
        [
            FailedValue(table_id=table_id, digest=digest, reason=reason.replace("\0", ""), job_id=job_id)
            for digest, reason in sorted(failed.items())
        ],
        update_conflicts=True,
        unique_fields=["table", "digest"],
        update_fields=["reason", "job_id", "failed_at"],
    )


def are_among(digests: list[int], records: QuerySet[Any]) -> np.ndarray:
    found: set[int] = set()
    for start in range(0, len(digests), 900):
        found.update(records.filter(digest__in=digests[start : start + 900]).values_list("digest", flat=True))
    return np.array([each in found for each in digests], bool)


def _read(locate: Callable[[], Source | None]) -> bytes | None:
    try:
        source = locate()
    except (NotFound, Forbidden):  # an external file that is gone, or no longer allowed
        return functions.OUT_OF_REACH
    if source is None or source.size > settings.DOCUMENT_BYTES:
        return functions.TOO_LARGE if source else None
    return read_whole(source)


def with_bytes(snapshot: Snapshot, rows: pa.Table, addresses: pa.Array, external_bases: Sequence[str]) -> pa.Table:
    """Stored rows, with the bytes of each blob in place of its descriptor."""
    for place, name in enumerate(rows.column_names):
        if name in snapshot.schema.names and is_blob(snapshot.schema.field(name)):
            locate = Locator(snapshot, name, external_bases).locate
            cells = zip(addresses.to_pylist(), rows[name].to_pylist(), strict=True)
            documents = [_read(partial(locate, *cell)) for cell in cells]
            rows = rows.set_column(place, name, pa.array(documents, pa.large_binary()))
    return rows


class Computer:
    """Computes the columns of one write. Its batches may be read on any thread. Call ``finish`` before the commit."""

    def __init__(self, table: OpenTable, snapshot: Snapshot, schema: pa.Schema | None = None) -> None:
        self._table, self._snapshot = table, snapshot
        self._schema = snapshot.schema if schema is None else schema
        self._bases = table.record.catalog.external_bases
        self._files: ExitStack | None
        self._answers, self._files = _pending.get() or (Answers(), None)
        self._key: list[str] = []
        self._good: list[np.ndarray] = []
        self._failed: dict[int, str] = {}

    def adding(self, rows: Batches, *, ingest: bool = False, reusing: bool = False) -> Batches:
        """Add every computed column to new rows. ``reusing`` keeps a valid slow value of the row with the same key."""
        given = rows.schema
        self._key = primary_key(self._schema) if reusing and set(primary_key(self._schema)) <= set(given.names) else []
        schema, batches = self._completed(given, rows, list(computed.declared(self._schema)), ingest, is_new=True)
        return Batches(schema, iter(batches))

    def changing(
        self, given: pa.Schema, batches: Iterable[pa.RecordBatch], *, ingest: bool = False
    ) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        """Add the dependent computed columns to updates of stored rows. Each batch has its rows' ids and addresses."""
        return self._completed(given, batches, formulas.dependents(self._schema, given.names), ingest, is_new=False)

    def finish(self) -> None:
        if self._good or self._failed:
            remember(self._table.id, (each for part in self._good for each in part.tolist()), self._failed)
            self._good, self._failed = [], {}

    def _completed(
        self, given: pa.Schema, batches: Iterable[pa.RecordBatch], names: list[str], ingest: bool, *, is_new: bool
    ) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        check_settable(self._schema, given.names)
        if not names:
            return given, batches
        due = list(formulas.in_order(self._schema, names))
        wanted = {*given.names, *names}
        schema = pa.schema(
            [conforming.writable_field(field) for field in self._schema if field.name in wanted], given.metadata
        )
        complete = partial(self._complete, schema=schema, due=due, ingest=ingest, is_new=is_new)
        return schema, self._each(edits.in_slices(batches, min(formula.rows_at_once for formula in due)), complete)

    def _each(
        self, batches: Iterator[pa.RecordBatch], complete: Callable[[pa.RecordBatch], pa.RecordBatch]
    ) -> Iterable[pa.RecordBatch]:
        for batch in batches:
            try:
                done = complete(batch)
            except NotYetKnown:
                assert self._files is not None
                rest = spooled(batch.schema, itertools.chain([batch], batches), settings.SPOOL)
                raise Postponed(partial(_run_through, complete, self._files.enter_context(rest))) from None
            yield done

    def _complete(
        self, batch: pa.RecordBatch, *, schema: pa.Schema, due: list[Formula], ingest: bool, is_new: bool
    ) -> pa.RecordBatch:
        needed = list(dict.fromkeys(name for formula in due for name in (*formula.inputs, formula.name)))
        new = {name: self._given(batch, name, ingest) for name in needed if name in batch.schema.names}
        if is_new:
            fields = map(self._schema.field, needed)
            old = pa.table({f.name: pa.nulls(len(batch), pa.binary() if is_blob(f) else f.type) for f in fields})
        else:
            stored = edits.take(self._snapshot, batch[ROW_ID], needed)
            old = with_bytes(self._snapshot, stored, batch[ADDRESS], self._bases)
        for formula in due:
            rows = pa.table({name: new.get(name, old[name]) for name in (*formula.inputs, formula.name)})
            differs = np.full(len(batch), is_new)
            for name in () if is_new else new.keys() & formula.inputs:
                pairs = zip(formulas.cells(new[name]), formulas.cells(old[name]), strict=True)
                differs |= [one != other for one, other in pairs]
            values = old[formula.name].combine_chunks()
            if self._key and formula.is_slow:
                values, differs = self._reused(formula, batch, rows)
            if differs.any():
                fresh = self._values(formula, rows.filter(differs).drop_columns(formula.name))
                places = np.where(differs, len(batch) + differs.cumsum() - 1, np.arange(len(batch)))
                values = pa.concat_arrays([values.cast(fresh.type), fresh]).take(places)
            new[formula.name] = values
        columns = [batch[name] if name in batch.schema.names else new[name] for name in schema.names]
        done = pa.RecordBatch.from_arrays(columns, schema=schema)
        return done if is_new else edits.with_place(done, batch)

    def _reused(self, formula: Formula, batch: pa.RecordBatch, rows: pa.Table) -> tuple[pa.Array, np.ndarray]:
        """Return the stored value for each row's key, and whether it must be recomputed for the new inputs."""
        values = stored_values.by_key(self._snapshot, pa.table(batch.select(self._key)), formula.name)
        return values, ~are_among(formula.digests(rows, values), ComputedValue.objects.all())

    def _given(self, batch: pa.RecordBatch, name: str, ingest: bool) -> pa.Array:
        if not is_blob(self._schema.field(name)) or is_binary(batch[name].type):
            return batch[name]
        return pa.array([cell and self._bytes_of(cell, ingest) for cell in batch[name].to_pylist()], pa.large_binary())

    def _bytes_of(self, cell: dict[str, bytes | str | int | None], ingest: bool) -> bytes | None:
        """Read a new blob's bytes. Its URI has been vetted or, with ``ingest``, names one of the server's own files."""
        uri, data = cell["uri"], cell["data"]
        if not isinstance(uri, str):
            assert isinstance(data, bytes)
            return functions.TOO_LARGE if len(data) > settings.DOCUMENT_BYTES else data
        bases = [str(Path(local_path(uri) or "").resolve())] if ingest else self._bases
        start, size = (int(cell[part] or 0) for part in ("position", "size"))
        return _read(partial(vetted_file, uri, start, size, bases, self._snapshot.location.s3))

    def _values(self, formula: Formula, rows: pa.Table) -> pa.Array:
        try:
            # Nobody can mend a view's row and send it again, so one bad text would stop every later refresh.
            outcome = formula.compute(rows, self._answers, forgiving=self._table.is_for_refresh)
        except InvalidInput as error:
            is_shown = formula.name in self._table.clear_schema.names or not self._table.masks
            reason = error.message if is_shown else "The reason is not shown, as it may quote a masked value."
            raise InvalidInput(f"The column {formula.name!r} cannot be computed for some row. {reason}") from None
        if formula.is_slow:
            digests = formula.digests(rows, outcome.values)
            self._failed |= {digests[place]: reason for place, reason in outcome.reasons.items()}
            self._good.append(np.delete(np.array(digests, np.int64), list(outcome.reasons)))
        return outcome.values


def _run_through(complete: Callable[[pa.RecordBatch], pa.RecordBatch], batches: Iterable[pa.RecordBatch]) -> None:
    for batch in batches:
        complete(batch)
