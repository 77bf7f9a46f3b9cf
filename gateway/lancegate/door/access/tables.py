"""``open_table``: the decision, the audit record and the handle, in one call."""

from collections.abc import Hashable, Sequence
from dataclasses import InitVar, dataclass, replace
from functools import cached_property
from typing import Any, NoReturn
from uuid import UUID

import pyarrow as pa
from django.utils import timezone

from lancegate.core.actions import Action, Mask
from lancegate.core.caller import Caller, RequestId
from lancegate.core.errors import ColumnNotFound, LancegateError, TableNotFound
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.processes import changes
from lancegate.door.access import decisions, rules, snapshots
from lancegate.door.catalogs import locating
from lancegate.door.people import labels
from lancegate.engine.snapshots import Snapshot
from lancegate.records.audit import log
from lancegate.records.audit.models import Result
from lancegate.records.catalog.models import Table
from lancegate.records.iam.evaluator import Decision

_LEAVE_STORAGE_ALONE = (Action.SELECT, Action.DIRECT_STORAGE)
_KERNEL = object()  # a handle cannot be made, or copied with changes, without it


@dataclass
class _WriteLock:
    is_held: bool = True


@dataclass(frozen=True, eq=False)
class OpenTable:
    """A handle: proof that a caller may take these actions on one table version. Its private fields are kernel-only."""

    caller: Caller
    ref: TableRef
    actions: tuple[Action, ...]
    record: Table
    _decision: Decision
    _snapshot: Snapshot
    _stamp: changes.Stamp
    _write_lock: _WriteLock | None  # set on the handles that ``commits.write_lock`` yields
    _maker: InitVar[object]
    is_for_refresh: bool = False  # the handle refreshes a materialized view, which nothing else may write
    _present: "OpenTable | None" = None  # if set, a blob is served only if that newer handle still has it

    def __post_init__(self, maker: object) -> None:
        if maker is not _KERNEL:
            raise TypeError("Only open_table makes a handle.")

    @property
    def id(self) -> UUID:
        return self.record.id

    @property
    def version(self) -> int:
        return self._snapshot.version

    @property
    def branch(self) -> str | None:
        return self._snapshot.branch

    @property
    def schema(self) -> pa.Schema:
        """The schema as the caller sees it, in which masked fields are nullable."""
        return self._rules.schema

    @property
    def stored_schema(self) -> pa.Schema:
        return self._snapshot.schema

    @property
    def clear_schema(self) -> pa.Schema:
        """The schema of only those columns that have no mask on or inside them."""
        return self._rules.clear_schema

    @property
    def at(self) -> At:
        return self._snapshot.at

    @property
    def version_mark(self) -> object:
        """Distinguishes this version from one with the same number in a table or branch that was recreated."""
        return self._snapshot.manifests

    @property
    def has_write_spec(self) -> bool:
        """Whether an LSM write spec applies, so that reads may include fresh rows. False if the version is pinned."""
        return self._snapshot.memwal is not None

    def has_fresh_rows(self) -> bool:
        return bool(self._snapshot.fresh_rows())

    @property
    def is_filtered(self) -> bool:
        return bool(self._decision.row_filters)

    @property
    def masks(self) -> dict[str, Mask]:
        """The masked columns and nested fields, by dotted name."""
        return {".".join(path): mask for path, mask in self._rules.masks.items()}

    @property
    def is_restricted(self) -> bool:
        return not self._decision.is_unrestricted

    @property
    def reads_history(self) -> bool:
        """False if the caller may read only the latest version of each branch."""
        return not self._decision.hides_history

    @property
    def has_steady_rows(self) -> bool:
        """False if the row filter depends on the time or on chance."""
        return self._rules.is_steady

    @property
    def rows_key(self) -> Hashable:
        """A cache key, equal for handles that see the same rows if ``has_steady_rows`` is true. It ignores masks."""
        return self._snapshot.serial, self._rules.row_filter, self._present and self._present.rows_key

    @property
    def rules_digest(self) -> str:
        return rules.digest(self._decision)

    @cached_property
    def sees_locations(self) -> bool:
        return decisions.may(self.caller, Action.DIRECT_STORAGE, self.ref, unrestricted=True)

    def is_current(self) -> bool:
        """Whether opening the table again would give the same rights and the same version. It does not block."""
        expires_at = self.caller.expires_at
        if self._present is not None and not self._present.is_current():
            return False
        return (
            self._stamp.holds() and self._snapshot.is_current() and (expires_at is None or timezone.now() < expires_at)
        )

    def field(self, name: str) -> pa.Field:
        if name not in self._rules.names:
            raise ColumnNotFound(f"There is no column {name!r} in {self.ref}.")
        return self.schema.field(name)

    def clear_field(self, name: str) -> pa.Field:
        """Return the column's field, or refuse if it is masked. Searches, sorts and key lookups need it unmasked."""
        field = self.field(name)
        if name not in self._rules.clear_names:
            self.refuse(f"The column {name!r} is masked.")
        return field

    def expect(self, *actions: Action) -> None:
        """Refuse unless opened for these actions. Door functions call it first, so a handle serves no other action."""
        for action in actions:
            if action not in self.actions:
                self.refuse(f"The table was not opened for {action}.")

    def expect_unrestricted(self, *actions: Action) -> None:
        """Refuse a restricted caller, for operations that would destroy hidden rows or bypass a mask. The policies are
        evaluated again, however the handle was opened."""
        self.expect(*actions)
        for action in actions:
            if not (decision := decisions.evaluate(self.caller, action, self.ref, unrestricted=True)).allowed:
                self.refuse(decision.reason)

    def expect_history(self) -> None:
        if not self.reads_history:
            reason = decisions.evaluate(self.caller, Action.READ_HISTORY, self.ref).reason
            decisions.refuse(self.caller, Action.READ_HISTORY, self.ref, f"Only the latest version is open. {reason}")

    def refuse(self, reason: str) -> NoReturn:
        decisions.refuse(self.caller, self.actions[0], self.ref, reason)

    def audit_entry(self, action: Action, detail: str, result: Result | None = None) -> log.Entry:
        return log.Entry(self.caller, action, True, str(self.ref), self.id, self.version, self.branch, detail, result)

    def latest(self) -> "OpenTable":
        """Reopen the handle's branch, tag or version as it is now, with the same rights."""
        record, snapshot = _locate(self.ref, self.at)
        if record.id != self.id:
            raise TableNotFound(f"The table {self.ref} was dropped or renamed meanwhile.")
        return self._on(snapshot, record=record)

    def moved_to(self, at: At) -> "OpenTable":
        """The same rights at another point in the table's history. It writes no audit record."""
        is_elsewhere = (at.branch, at.version) != (self.branch, self.version)
        is_kept = is_elsewhere and _is_kept_from(self._decision, self.actions, at)
        if is_kept and at.version != snapshots.snapshot_of(self.record, At(branch=at.branch)).version:
            self.expect_history()
        return self._on(snapshots.snapshot_of(self.record, at))

    def without_fresh_rows(self) -> "OpenTable":
        return self._with(_snapshot=self._snapshot.base)

    def for_request(self, request: RequestId) -> "OpenTable":
        """Return a handle with the same rights, whose writes are idempotent under this request id, not the caller's."""
        return self._with(caller=replace(self.caller, request=request))

    def _on(self, snapshot: Snapshot, **parts: Any) -> "OpenTable":
        """Move to a snapshot and reload the labels. They are saved before the values they cover, so none is missed."""
        return self._with(_snapshot=snapshot, _decision=labels.applied(self._decision, self.id), **parts)

    def _with(self, **parts: Any) -> "OpenTable":
        return replace(self, _maker=_KERNEL, **parts)

    @cached_property
    def _rules(self) -> rules.Rules:
        return rules.bind(self._decision, self.record, self._snapshot)

    def _expect_to_read_everything(self) -> None:
        """Refuse unless the caller may read every row and column. No filter or mask binds a write-only caller, so a
        handle that was not opened to select needs a separate decision."""
        if self.is_restricted or not (
            Action.SELECT in self.actions or decisions.may(self.caller, Action.SELECT, self.ref, unrestricted=True)
        ):
            self.refuse(decisions.NEEDS_ALL)


def open_table(
    caller: Caller,
    ref: TableRef,
    action: Action,
    at: At = LATEST,
    *,
    also: Sequence[Action] = (),
    unrestricted: bool = False,
    detail: str = "",
) -> OpenTable:
    """Authorize, open and audit. Authorizing by name first keeps a stranger from learning whether the table exists.

    ``also`` and ``unrestricted`` are as for ``decisions.evaluate``. ``detail`` says what the caller is doing.
    """
    table = _decide_and_open(caller, ref, action, at, also=also, unrestricted=unrestricted, detail=detail)
    if table.actions == (Action.SELECT,):
        log.record_reads([table.audit_entry(action, detail, Result.SERVED)])
    else:
        log.record(*(table.audit_entry(each, detail) for each in table.actions))
    return table


def _decide_and_open(
    caller: Caller,
    ref: TableRef,
    action: Action,
    at: At,
    detail: str,
    also: Sequence[Action] = (),
    unrestricted: bool = False,
) -> OpenTable:
    """As ``open_table``, but only refusals and failures are audited."""
    stamp = changes.stamp()
    decision = decisions.check(caller, action, ref, detail, also=also, unrestricted=unrestricted)
    actions = tuple(dict.fromkeys((action, *also)))
    is_kept = _is_kept_from(decision, actions, at)
    try:
        # A caller without history gets the head even if they give its number, since pinning would omit fresh rows.
        record, snapshot = _locate(ref, At(branch=at.branch) if is_kept else at)
    except LancegateError as error:
        entry = decisions.entry(caller, action, True, ref, f"{detail} {error.message}".strip())
        log.record_refusal(entry._replace(result=log.result_of(error)))
        raise
    if record.catalog.read_only and any(each not in _LEAVE_STORAGE_ALONE for each in actions):
        decisions.refuse(caller, action, ref, f"The catalog {ref.catalog!r} is read-only.", detail)
    table = OpenTable(caller, ref, actions, record, labels.applied(decision, record.id), snapshot, stamp, None, _KERNEL)
    if unrestricted and table.is_restricted:  # a column was labelled after the decision was made
        table.refuse(decisions.NEEDS_ALL)
    if is_kept and at.version != snapshot.version:
        table.expect_history()
    return table


def _is_kept_from(decision: Decision, actions: tuple[Action, ...], at: At) -> bool:
    """Whether a caller who may not read history names a version or tag. Upkeep is exempt, as it shows no values."""
    return decision.hides_history and at.is_pinned and actions != (Action.MAINTAIN,)


def _locate(ref: TableRef, at: At) -> tuple[Table, Snapshot]:
    record, snapshot = locating.opened(ref, lambda found: snapshots.unchecked(found, at))
    snapshots.check_bases(record, snapshot)
    return record, snapshot
