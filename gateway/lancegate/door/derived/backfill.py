"""Fills the rows whose computed value is missing or stale.

Values are computed with no lock held, and committed from time to time as new files for that one column. What is left to
do is read from the table each time, so a job that starts again goes on from its last commit.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from django.conf import settings

from lancegate.core import computed
from lancegate.core.errors import ConcurrentModification, Conflict, InvalidInput, Unavailable
from lancegate.door.access import commits, predicates, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation.work import Work
from lancegate.door.derived import computing, formulas
from lancegate.door.derived.formulas import Formula, Outcome
from lancegate.door.derived.freshness import Part, State, Survey
from lancegate.door.derived.functions import Answers
from lancegate.engine import fragments
from lancegate.engine.derived import stored_values
from lancegate.engine.reads.scans import ADDRESS
from lancegate.engine.writes.edits import Edit

_WAITING_BYTES = 32 * 2**20  # limit on uncommitted values, which bounds a job's memory
_WORK_A_COMMIT = 20  # pause between commits, in multiples of a commit's time: each rewrites whole fragments' column
_ROUNDS = 8  # rows that a writer moves during one round are found by the next
_BEHIND = (State.STALE, State.MISSING)


@dataclass
class Filled:
    version: int
    assigned: int = 0
    failed: int = 0
    remaining: int = 0


@dataclass
class _Values:
    """Values that were computed for some rows of one fragment and are not yet committed."""

    offsets: fragments.Numbers
    values: pa.Array
    has_failed: np.ndarray
    inputs: np.ndarray  # a digest of each row's inputs


def related(schema: pa.Schema, name: str | None) -> list[str]:
    """The computed columns that must be filled before this one, itself, and those that filling it makes stale."""
    declared = computed.declared(schema)
    if name is None:
        return list(declared)
    if name not in declared:
        raise InvalidInput(f"{name[:200]!r} is not a computed column.", field="column")
    before = {
        name,
        *(each for source in declared[name].inputs for each in (source, *computed.made_from(schema, source))),
    }
    return [each for each in declared if each in before or each in formulas.dependents(schema, [name])]


def fill(
    table: OpenTable, name: str | None, work: Work, job_id: UUID, *, where: str | None, retry: bool, share: float = 1
) -> Filled:
    """Fill one computed column, or all if None. ``where`` is from ``checked_filter``; ``retry`` adds failed rows."""
    due = list(formulas.in_order(table.stored_schema, related(table.stored_schema, name)))
    filled = Filled(table.version)
    for number, formula in enumerate(due):
        own = filled if name in (None, formula.name) else Filled(0)
        span = share * number / len(due), share * (number + 1) / len(due)
        _Filler(table, formula, work, job_id, where, own, span).run(retry)
    filled.version = table.latest().version
    return filled


def checked_filter(reader: OpenTable, where: str) -> str:
    """Check a backfill's filter. It is evaluated on every row, so the caller must be allowed to read them all."""
    return predicates.check_filter(whole_table.as_reader(reader), where).text


@dataclass
class _Filler:
    table: OpenTable
    formula: Formula
    work: Work
    job_id: UUID
    where: str | None
    filled: Filled
    span: tuple[float, float]
    _waiting: dict[int, list[_Values]] = field(default_factory=lambda: defaultdict(list))
    _marks: dict[int, str] = field(default_factory=dict)  # each fragment's mark when its inputs were read
    _bytes: int = 0
    _commit_at: float = 0

    def _survey(self, table: OpenTable) -> Survey:
        schema, name = table.stored_schema, self.formula.name
        if name not in computed.declared(schema) or formulas.stored(schema, name).salt != self.formula.salt:
            raise Conflict(f"The column {name!r} was dropped or changed while it was being filled.")
        return Survey(table, whole_table.for_upkeep(table), self.formula)

    def _due(self, survey: Survey, part: Part, states: tuple[State, ...]) -> fragments.Numbers:
        offsets = part.offsets(*states)
        if self.where is None or not len(offsets):
            return offsets
        return np.intersect1d(offsets, stored_values.passing(survey.snapshot, part.fragment, self.where))

    def run(self, retry: bool) -> None:
        for number in range(_ROUNDS + 1):
            survey, total = self._survey(self.table.latest()), 0
            states = (*_BEHIND, State.FAILED) if retry and not number else _BEHIND
            for part in survey.parts():
                self.work.progress(f"filling {self.formula.name}", self.span[0])
                total += len(self._due(survey, part, states))
            if not total or number == _ROUNDS:
                self.filled.remaining += total
                return
            try:
                self._round(survey, states, total)
            except Unavailable:
                self._commit()  # keep the values that the model returned before it went down
                raise
            self._commit()

    def _round(self, survey: Survey, states: tuple[State, ...], total: int) -> None:
        done, (start, end) = 0, self.span
        self._commit_at = time.monotonic() + settings.BACKFILL_COMMIT_SECONDS
        for part in survey.parts():
            offsets = self._due(survey, part, states)
            self._marks[part.fragment.id] = part.mark
            for rows in survey.rows(part.fragment, offsets, with_values=False) if len(offsets) else ():
                self._waiting[part.fragment.id].append(values := self._compute(rows))
                self._bytes += values.values.nbytes + 17 * len(rows)
                done += len(rows)
                if self._bytes > _WAITING_BYTES or time.monotonic() > self._commit_at:
                    self._commit()
                self.work.progress(f"filling {self.formula.name}", start + (end - start) * done / total)

    def _compute(self, rows: pa.Table) -> _Values:
        outcome = self._forgiving(rows.select(self.formula.inputs))
        has_failed = np.isin(np.arange(len(rows)), list(outcome.reasons))
        if self.formula.is_slow or outcome.reasons:
            digests = self.formula.digests(rows, outcome.values)
            good = np.array(digests, np.int64)[~has_failed].tolist() if self.formula.is_slow else []
            failed = {digests[place]: reason for place, reason in outcome.reasons.items()}
            computing.remember(self.table.id, good, failed, self.job_id)
        return _Values(fragments.offsets_of(rows[ADDRESS]), outcome.values, has_failed, self._digests_of_inputs(rows))

    def _digests_of_inputs(self, rows: pa.Table) -> np.ndarray:
        """A digest of each row's inputs. Empty for a cheap formula, whose values are recomputed rather than checked."""
        return np.array(self.formula.digests(rows, pa.nulls(len(rows))) if self.formula.is_slow else [], np.int64)

    def _forgiving(self, rows: pa.Table) -> Outcome:
        """Compute the rows, bisecting on failure to isolate the rows that fail."""
        try:
            return self.formula.compute(rows, Answers(), forgiving=True)
        except InvalidInput as error:
            if len(rows) == 1:
                return Outcome(pa.nulls(1, self.formula.type), {0: error.message})
        half = len(rows) // 2
        first, second = self._forgiving(rows[:half]), self._forgiving(rows[half:])
        reasons = first.reasons | {half + place: reason for place, reason in second.reasons.items()}
        return Outcome(pa.concat_arrays([first.values, second.values]), reasons)

    def _commit(self) -> None:
        started = time.monotonic()
        waiting, self._waiting, self._bytes = self._waiting, defaultdict(list), 0
        if waiting:
            with commits.write_lock(self.table, commits.Change.FILL) as current:
                for _ in range(settings.WRITE_ATTEMPTS):
                    try:
                        self._write(current, waiting)
                        break
                    except ConcurrentModification:
                        current = current.latest()
        pause = max(settings.BACKFILL_COMMIT_SECONDS, (time.monotonic() - started) * _WORK_A_COMMIT)
        self._commit_at = time.monotonic() + (pause if settings.BACKFILL_COMMIT_SECONDS else 0)

    def _write(self, current: OpenTable, waiting: dict[int, list[_Values]]) -> None:
        survey, column = self._survey(current), current.stored_schema.field(self.formula.name)
        survey.marks = [(fragment, mark) for fragment, mark in survey.marks if fragment.id in waiting]
        written: dict[int, tuple[Part, bool]] = {}
        assigned = failed = 0
        with Edit(commits.snapshot(current), settings.SPOOL, ()) as edit:
            for part in survey.parts(deadline=0):
                is_unchanged = part.mark == self._marks[part.fragment.id]
                batches = []
                for each in waiting[part.fragment.id]:
                    holds = np.isin(each.offsets, part.live) if is_unchanged else self._still_true(survey, part, each)
                    offsets, has_failed = each.offsets[holds], each.has_failed[holds]
                    assigned, failed = assigned + int((~has_failed).sum()), failed + int(has_failed.sum())
                    was_null = np.isin(part.states[offsets], (State.MISSING, State.FAILED))
                    part.states[offsets] = np.where(has_failed, State.FAILED, State.FRESH)
                    values = each.values.filter(holds)
                    if len(offsets) and not (was_null.all() and values.null_count == len(values)):
                        addresses = offsets | np.uint64(part.fragment.id << fragments.OFFSET_BITS)
                        batches.append(pa.record_batch({column.name: values, ADDRESS: addresses}))
                if batches:
                    edit.patch(pa.schema([column]), batches)
                written[part.fragment.id] = part, is_unchanged
            version = edit.commit(current.caller.user) if edit.has_patches else current.version
        self.filled.assigned += assigned
        self.filled.failed += failed
        self._save_states(current, version, written)

    def _still_true(self, survey: Survey, part: Part, computed_earlier: _Values) -> Any:
        """Which computed values are still valid after a writer changed some of the fragment's rows in place."""
        now: dict[int, int] = {}
        for rows in (
            survey.rows(part.fragment, computed_earlier.offsets, with_values=False) if self.formula.is_slow else ()
        ):
            now.update(zip(fragments.offsets_of(rows[ADDRESS]).tolist(), self._digests_of_inputs(rows), strict=True))
        offsets = computed_earlier.offsets.tolist()
        return np.array([each in now and now[each] == computed_earlier.inputs[at] for at, each in enumerate(offsets)])

    def _save_states(self, current: OpenTable, version: int, written: dict[int, tuple[Part, bool]]) -> None:
        """Save the row states under the fragments' new marks, so that the rewritten fragments are not checked again."""
        after = current.latest()
        if after.version == version and version - current.version <= 1:  # otherwise another program also committed
            survey = self._survey(after)
            for fragment, mark in survey.marks:
                if fragment.id in written:
                    part, is_unchanged = written[fragment.id]
                    survey.save(mark, part.states)
                    if is_unchanged:
                        self._marks[fragment.id] = mark
