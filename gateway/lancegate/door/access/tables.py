"""``open_table``: the decision, the audit record and the handle, in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn
from uuid import UUID

import pyarrow as pa
from django.utils import timezone

from lancegate.core import changes
from lancegate.core.actions import Action, Mask
from lancegate.core.caller import Caller
from lancegate.core.errors import ColumnNotFound, LancegateError
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access import decisions, masks, rules
from lancegate.door.catalogs import locating
from lancegate.engine.snapshots import Snapshot
from lancegate.records.audit import log
from lancegate.records.audit.models import Result
from lancegate.records.catalog.models import Table
from lancegate.records.iam.evaluator import Decision

_LEAVE_STORAGE_ALONE = (Action.SELECT, Action.DIRECT_STORAGE)


@dataclass(frozen=True, eq=False)
class OpenTable:
    """Proof that a caller may take these actions on one version of a table. Its private parts are for the door."""

    caller: Caller
    ref: TableRef
    actions: tuple[Action, ...]
    _decision: Decision
    _record: Table
    _snapshot: Snapshot
    _stamp: changes.Stamp

    @property
    def id(self) -> UUID:
        return self._record.id

    @property
    def version(self) -> int:
        return self._snapshot.version

    @property
    def branch(self) -> str | None:
        return self._snapshot.branch

    @property
    def schema(self) -> pa.Schema:
        return self._rules.schema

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

    @cached_property
    def sees_locations(self) -> bool:
        return decisions.may(self.caller, Action.DIRECT_STORAGE, self.ref, unrestricted=True)

    def is_current(self) -> bool:
        """Whether opening the table again would give the same rights and the same version. It does not block."""
        expires_at = self.caller.expires_at
        return (
            self._stamp.holds() and self._snapshot.is_current() and (expires_at is None or timezone.now() < expires_at)
        )

    def field(self, name: str) -> pa.Field:
        if name not in self.schema.names:
            raise ColumnNotFound(f"There is no column {name!r} in {self.ref}.")
        return self.schema.field(name)

    def clear_field(self, name: str) -> pa.Field:
        """A column that the caller may search, sort or look rows up by."""
        field = self.field(name)
        if name not in self._rules.clear_schema.names:
            self._refuse(f"The column {name!r} is masked.")
        return field

    @cached_property
    def _rules(self) -> rules.Rules:
        return rules.bind(self._decision, self._record, self._snapshot)

    def _expect(self, *actions: Action) -> None:
        """Each door function starts with this, so that a handle opened for one action cannot serve another."""
        for action in actions:
            if action not in self.actions:
                self._refuse(f"The table was not opened for {action}.")

    def _refuse(self, reason: str) -> NoReturn:
        decisions.refuse(self.caller, self.actions[0], self.ref, reason)

    def _entry(self, action: Action, detail: str, result: Result | None = None) -> log.Entry:
        return log.Entry(self.caller, action, True, str(self.ref), self.id, self.version, self.branch, detail, result)

    def _governed_schema(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema([masks.masked_field(f, self._rules.masks, (f.name,)) for f in schema], schema.metadata)

    def _governed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Mask a batch whose columns bear the table's own names, and hide where external blobs lie."""
        names = batch.schema.names
        hides_uris = any(map(masks.holds_uris, batch.schema.types)) and not self.sees_locations
        if not (self._rules.masks or hides_uris):
            return batch
        columns = [masks.masked_values(batch[name], self._rules.masks, (name,)) for name in names]
        if hides_uris:
            columns = [masks.without_blob_uris(column) for column in columns]
        return pa.RecordBatch.from_arrays(columns, schema=self._governed_schema(batch.schema)) if names else batch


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
    """Decide on the name, so that a stranger cannot tell whether the table exists, then open it and record that.

    ``also`` and ``unrestricted`` are as for ``decisions.evaluate``. ``detail`` says what the caller is doing.
    """
    table = _open_unrecorded(caller, ref, action, at, also=also, unrestricted=unrestricted, detail=detail)
    if table.actions == (Action.SELECT,):
        log.record_reads([table._entry(action, detail, Result.SERVED)])
    else:
        log.record(*(table._entry(each, detail) for each in table.actions))
    return table


def _open_unrecorded(
    caller: Caller,
    ref: TableRef,
    action: Action,
    at: At,
    *,
    also: Sequence[Action] = (),
    unrestricted: bool = False,
    detail: str = "",
) -> OpenTable:
    """Only refusals and failures are recorded. Whoever calls this records each access before any data leaves."""
    stamp = changes.stamp()
    decision = decisions.evaluate(caller, action, ref, also=also, unrestricted=unrestricted)
    if not decision.allowed:
        decisions.refuse(caller, action, ref, decision.reason, detail)
    try:
        record, snapshot = locating.locate(ref, at)
    except LancegateError as error:
        entry = decisions.entry(caller, action, True, ref, f"{detail} {error.message}".strip())
        log.record_refusal(entry._replace(result=log.result_of(error)))
        raise
    actions = tuple(dict.fromkeys((action, *also)))
    if record.catalog.read_only and any(each not in _LEAVE_STORAGE_ALONE for each in actions):
        decisions.refuse(caller, action, ref, f"The catalog {ref.catalog!r} is read-only.", detail)
    return OpenTable(caller, ref, actions, decision, record, snapshot, stamp)
