"""Finds the rows whose computed value is missing or stale, whoever wrote or moved them.

A cheap value is computed again and compared. A slow one is fresh if the server has a record of computing it from those
very inputs. Data files never change, so what is found holds for a fragment until it gets other files.
"""

import itertools
import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Any
from uuid import UUID

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from django.utils import timezone

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.cells import json_rows
from lancegate.core.arrow.columns import primary_key
from lancegate.core.caller import system_caller
from lancegate.core.errors import InvalidInput, TableUnreadable, Unavailable
from lancegate.core.names import At
from lancegate.door.access import governed, unaudited, whole_table
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import computing, formulas
from lancegate.door.derived.formulas import Formula
from lancegate.door.derived.functions import Answers
from lancegate.engine import fragments
from lancegate.engine.derived import stored_values
from lancegate.engine.fragments import OFFSET_BITS, Numbers
from lancegate.engine.reads.scans import ADDRESS, ROW_ID
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.writes import edits
from lancegate.records.derived.models import ComputedValue, FailedValue, FragmentStates

States = npt.NDArray[np.uint8]

GLANCE_SECONDS = 1  # time limit for checking rows during a page load or a sweep; a job checks the rest
_UNUSED_STATES_KEPT = timedelta(hours=1)  # states that this version does not use may belong to a branch


class State(IntEnum):
    UNCHECKED = 0
    FRESH = 1
    STALE = 2
    MISSING = 3
    FAILED = 4


@dataclass
class Part:
    """One fragment, with a state for each of its rows, deleted or not."""

    fragment: Any
    mark: str
    states: States
    live: Numbers

    def offsets(self, *states: State) -> Numbers:
        return self.live[np.isin(self.states[self.live], states)]


class Survey:
    """Finds the state of each row's value for one computed column, in one version of the base table."""

    def __init__(self, table: OpenTable, snapshot: Snapshot, formula: Formula) -> None:
        self.table, self.snapshot, self.formula = table, snapshot.base, formula
        self._columns = [*formula.inputs, formula.name]
        self._failures = FailedValue.objects.filter(table_id=table.id)
        self.marks = list(stored_values.marks(self.snapshot, self._columns, formula.salt))

    def parts(self, deadline: float = math.inf) -> Iterator[Part]:
        """Yield each fragment with its row states. Rows not reached by the deadline stay UNCHECKED."""
        for start in range(0, len(self.marks), 200):
            some = self.marks[start : start + 200]
            rows = FragmentStates.objects.filter(table_id=self.table.id, mark__in=[mark for _, mark in some])
            known = dict(rows.values_list("mark", "states"))
            for fragment, mark in some:
                states = np.zeros(fragment.physical_rows, np.uint8)
                if mark in known:
                    states[:] = np.frombuffer(zlib.decompress(known[mark]), np.uint8)
                elif not stored_values.is_written(self.snapshot, fragment, self.formula.name):
                    states[:] = State.MISSING
                part = Part(fragment, mark, states, fragments.live_offsets(self.snapshot, fragment))
                if time.monotonic() < deadline and len(part.offsets(State.UNCHECKED)):
                    self._check(part, deadline)
                yield part

    def rows(self, fragment: Any, offsets: Numbers, *, with_values: bool = True) -> Iterator[pa.Table]:
        """Read the inputs, and optionally the values, at these offsets, with each row's id and address."""
        columns, bases = self._columns if with_values else self.formula.inputs, self.table.record.catalog.external_bases
        for rows in stored_values.rows_at(self.snapshot, fragment, offsets, columns, self.formula.rows_at_once):
            yield computing.with_bytes(self.snapshot, rows, rows[ADDRESS], bases)

    def save(self, mark: str, states: States) -> None:
        FragmentStates.objects.bulk_create(
            [FragmentStates(table_id=self.table.id, mark=mark, states=zlib.compress(states.tobytes(), 1))],
            update_conflicts=True,
            unique_fields=["table", "mark"],
            update_fields=["states", "saved_at"],
        )

    def _check(self, part: Part, deadline: float) -> None:
        has_failures = self._failures.exists()
        for rows in self.rows(part.fragment, part.offsets(State.UNCHECKED)):
            part.states[fragments.offsets_of(rows[ADDRESS])] = self._states(rows, has_failures)
            if time.monotonic() > deadline:
                break
        self.save(part.mark, part.states)

    def _states(self, rows: pa.Table, has_failures: bool) -> States:
        formula, values = self.formula, rows[self.formula.name]
        states = np.where(values.is_null().to_numpy(), State.MISSING, State.STALE).astype(np.uint8)
        digests = formula.digests(rows, values) if formula.is_slow or has_failures else []
        if has_failures:
            states[computing.are_among(digests, self._failures)] = State.FAILED
        if formula.is_slow:
            states[computing.are_among(digests, ComputedValue.objects.all())] = State.FRESH
        elif len(others := np.flatnonzero(states != State.FAILED)):
            rest = rows.take(others)
            try:
                right = formula.compute(rest.drop_columns(formula.name), Answers()).values
            except InvalidInput:  # a backfill finds the rows at fault
                return states
            pairs = zip(formulas.cells(right), formulas.cells(rest[formula.name]), strict=True)
            states[others[[one == other for one, other in pairs]]] = State.FRESH
        return states

    def failures(self, part: Part, offsets: Numbers) -> Iterator[tuple[int, int, FailedValue]]:
        """The id, the address and the record of each of these failed rows."""
        for rows in self.rows(part.fragment, offsets):
            digests = self.formula.digests(rows, rows[self.formula.name])
            for row_id, address, digest in zip(
                rows[ROW_ID].to_pylist(), rows[ADDRESS].to_pylist(), digests, strict=True
            ):
                if record := self._failures.filter(digest=digest).first():
                    yield row_id, address, record


@dataclass(frozen=True)
class Status:
    """A computed column's counts of visible rows by state. Fresh LSM rows were computed on arrival and are left out."""

    name: str
    expression: str
    inputs: list[str]
    model: str | None
    replaces: str | None
    problem: str | None = None  # why it cannot be computed at all
    unchecked: int = 0
    fresh: int = 0
    stale: int = 0
    missing: int = 0
    failed: int = 0

    @property
    def rows(self) -> int:
        return self.fresh + self.behind + self.failed

    @property
    def behind(self) -> int:
        return self.unchecked + self.stale + self.missing


@dataclass(frozen=True)
class Failure:
    row_id: int
    address: int
    key: dict[str, Any]  # the values of the primary key, where the caller sees them
    reason: str
    job_id: UUID | None
    failed_at: datetime

    @property
    def fragment_and_offset(self) -> tuple[int, int]:
        return divmod(self.address, 1 << OFFSET_BITS)


def _whole(table: OpenTable) -> Snapshot:
    """The unfiltered snapshot. The system user opens it for a restricted reader, so count only their visible rows."""
    if Action.MAINTAIN in table.actions or not table.is_restricted:
        return whole_table.for_upkeep(table)
    at = At(table.version, branch=table.branch)
    return whole_table.for_upkeep(
        unaudited.open_table(system_caller("freshness"), table.ref, Action.MAINTAIN, at, detail="freshness")
    )


def _visible_parts(table: OpenTable, name: str, deadline: float) -> Iterator[tuple[Survey, Part]]:
    survey = Survey(table, _whole(table), formulas.stored(table.stored_schema, name))
    for part in survey.parts(deadline):
        if table.is_filtered:
            visible = governed.VisibleRows(table.without_fresh_rows())
            ids = visible.scan([], with_row_id=True, fragment_ids=[part.fragment.id]).stream().read_all()[ROW_ID]
            live = fragments.live_rows(survey.snapshot, part.fragment)
            part.live = fragments.offsets_of(live[ADDRESS])[np.isin(live[ROW_ID], ids)]
        yield survey, part


def visible_columns(table: OpenTable) -> list[str]:
    return [name for name in computed.declared(table.stored_schema) if name in table.clear_schema.names]


def _declaration(table: OpenTable, name: str) -> computed.Declaration:
    if (declaration := computed.declaration_of(table.clear_field(name))) is None:
        raise InvalidInput(f"{name!r} is not a computed column.", field="column")
    return declaration


def status(table: OpenTable, name: str, seconds: float = math.inf) -> Status:
    declared = _declaration(table, name)
    described = name, declared.expression, declared.inputs, declared.model, declared.replaces
    counts = np.zeros(len(State), np.int64)
    try:
        for _, part in _visible_parts(table, name, time.monotonic() + seconds):
            counts += np.bincount(part.states[part.live], minlength=len(State))
    except (TableUnreadable, Unavailable) as error:
        return Status(*described, problem=error.message)
    return Status(*described, None, *counts.tolist())


def failures(table: OpenTable, name: str, limit: int, after: int = -1, *, job_id: str | None = None) -> list[Failure]:
    """The failed rows that the caller may see, by their address."""
    table.expect(Action.SELECT)
    _declaration(table, name)
    key = [each for each in primary_key(table.schema) if each in table.clear_schema.names]

    def found() -> Iterator[Failure]:
        for survey, part in _visible_parts(table, name, math.inf):
            offsets = part.offsets(State.FAILED)
            offsets = offsets[offsets.astype(np.int64) + (part.fragment.id << OFFSET_BITS) > after]
            for row_id, address, record in survey.failures(part, offsets) if len(offsets) else ():
                values = json_rows(edits.take(survey.snapshot, pa.array([row_id], pa.uint64()), key))[0] if key else {}
                yield Failure(row_id, address, values, record.reason, record.job_id, record.failed_at)

    return list(itertools.islice((each for each in found() if job_id in (None, str(each.job_id))), limit))


def forget_old_states(table: OpenTable) -> None:
    table.expect(Action.MAINTAIN)
    schema, snapshot = table.stored_schema, whole_table.for_upkeep(table)
    old = FragmentStates.objects.filter(table_id=table.id, saved_at__lt=timezone.now() - _UNUSED_STATES_KEPT)
    if unused := dict(old.values_list("mark", "id")):
        for formula in formulas.in_order(schema, computed.declared(schema)):
            for _, mark in Survey(table, snapshot, formula).marks:
                unused.pop(mark, None)
        FragmentStates.objects.filter(id__in=list(unused.values())[:900]).delete()
