"""Keeps each table's column lineage, and says what a rule's names mean in any version. It checks no permission."""

import math
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from uuid import UUID

import pyarrow as pa

from lancegate.core.actions import Mask, strictest
from lancegate.core.errors import LancegateError, NotFound
from lancegate.core.expressions.lexer import tokenize_row_filter
from lancegate.core.expressions.tokens import Kind
from lancegate.core.lineage import Change, Field, Ids, Lineage, Move
from lancegate.core.names import LATEST, At, NamePattern, TableRef
from lancegate.core.processes import changes
from lancegate.door.access import snapshots
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.versions import references, schema_history
from lancegate.engine.versions.schema_history import Outline
from lancegate.engine.writes import datasets
from lancegate.records.catalog.addresses import is_within
from lancegate.records.catalog.models import Table
from lancegate.records.iam.statements import Statement
from lancegate.records.lineage.models import ColumnHistory


@dataclass(frozen=True)
class View:
    """One version's place in the lineage."""

    lineage: Lineage
    schema: pa.Schema
    fields: tuple[Field, ...]
    time: float = math.inf  # when main had these fields or, for a branch, the fields that it forked with
    handed_over_on_branch: frozenset[str] = frozenset()

    def mask_names(self, statement: Statement, column: str, ref: TableRef) -> tuple[set[str], set[str]]:
        """The names that a statement's mask certainly covers, and those that it covers in case they are its column."""
        name = column.replace("`", "").casefold()
        is_only_for_this = statement.resources == (NamePattern(ref.parts, is_prefix=False),)
        if is_only_for_this and self.lineage.starts_late and not self.lineage.knows(name):
            return {name}, {each.name for each in self.fields}
        return self.lineage.names_for(name, self.fields)

    def names_of(self, name: str) -> set[str]:
        """Every name that the named column has, or may have, in any version."""
        return set.union(*self.lineage.names_for(name, self.fields))

    def masks(self, statements: Iterable[Statement], ref: TableRef) -> dict[str, Mask]:
        return strictest(
            (name, mask)
            for statement in statements
            for column, mask in statement.masks.items()
            for name in set.union(*self.mask_names(statement, column, ref))
        )

    def misleading_names(self, statement: Statement) -> set[str]:
        """The names in a statement's row filter that mean other columns in this version than when it was saved."""
        moved = self.lineage.handed_over(statement.filter_saved_at, self.time) | self.handed_over_on_branch
        return names_in(statement.row_filter, moved) if statement.row_filter and moved else set()


def names_in(row_filter: str, names: Collection[str]) -> set[str]:
    """Those of the dotted names whose every part is a word of the filter."""
    tokens = tokenize_row_filter(row_filter)
    words = {part for each in tokens if each.kind is not Kind.NUMBER for part in each.value.casefold().split(".")}
    columns = {each.value.casefold().partition(".")[0] for each in tokens if each.kind in (Kind.WORD, Kind.BACKTICKED)}
    return {name for name in names if name.partition(".")[0] in columns and words.issuperset(name.split("."))}


@changes.cached_until_change
def stored(table_id: UUID) -> ColumnHistory | None:
    return ColumnHistory.objects.filter(table_id=table_id).first()


def last_seen(row: ColumnHistory) -> View:
    lineage = Lineage.from_json(row.lineage)
    return View(lineage, pa.ipc.read_schema(pa.py_buffer(bytes(row.schema))), lineage.fields)


def view(record: Table, snapshot: Snapshot) -> View:
    here = schema_history.outline(snapshot)
    row = stored(record.id)
    if row is None or (lineage := Lineage.from_json(row.lineage)).fields != here.fields:
        lineage = catch_up(record)
    if lineage.fields == here.fields:
        return View(lineage, snapshot.schema, here.fields)
    # These are not main's current fields. Columns may have moved since the fork, both on the branch and on main.
    fork, on_branch = _from_main(record, snapshot)
    start = replace(lineage, fields=fork.fields, steps=(), handovers=())
    branch = start.after(on_branch)
    main = start.after(schema_history.changes(fork, snapshots.snapshot_of(record, LATEST)))
    steps, handovers = lineage.steps + main.steps + branch.steps, lineage.handovers + main.handovers
    moved = frozenset(name for name, _ in branch.handovers)
    return View(replace(lineage, steps=steps, handovers=handovers), snapshot.schema, here.fields, fork.time, moved)


def present_view(record: Table) -> View:
    return view(record, snapshots.snapshot_of(record, LATEST))


def _from_main(record: Table, snapshot: Snapshot) -> tuple[Outline, list[Change]]:
    """The version of main that the snapshot is or comes from, and the changes since."""
    here = schema_history.outline(snapshot)
    if snapshot.branch is None:
        return here, []
    try:
        parent = snapshots.snapshot_of(record, references.branches(snapshot)[snapshot.branch].fork.at)
    except (NotFound, KeyError):
        main = schema_history.outline(snapshots.snapshot_of(record, LATEST))
        return main, [Change(here.fields, Ids.UNKNOWN, here.time)]
    fork, earlier = _from_main(record, parent)
    return fork, earlier + schema_history.changes(schema_history.outline(parent), snapshot)


def catch_up(record: Table, amend: Callable[[Lineage], Lineage] = lambda lineage: lineage) -> Lineage:
    """Update the stored lineage to main's latest version. It is saved only if the fields or ``amend`` changed it."""
    while True:
        rows = ColumnHistory.objects.filter(table_id=record.id)
        row = rows.first()  # read before the table is opened, so that the row is never newer than the snapshot
        head = snapshots.snapshot_of(record, LATEST)
        if row is None:
            start = schema_history.first_outline(head)
            known = _inherited(record, head, start)
        else:
            known = Lineage.from_json(row.lineage)
            start = Outline(row.version, 0, known.fields)
        is_same = known.fields == schema_history.outline(head).fields
        lineage = amend(known if is_same else known.after(schema_history.changes(start, head)))
        if row is not None and lineage == known:
            return known
        values = {
            "revision": uuid.uuid4(),
            "version": head.version,
            "schema": head.schema.serialize().to_pybytes(),
            "lineage": vars(lineage),
            "has_doubts": lineage.has_doubts or lineage.starts_late,
        }
        if row is None:
            if ColumnHistory.objects.get_or_create(table_id=record.id, defaults=values)[1]:
                changes.announce()
                return lineage
        elif rows.filter(revision=row.revision).update(**values):
            changes.announce()
            return lineage


def _inherited(record: Table, head: Snapshot, start: Outline) -> Lineage:
    """The lineage before the table's first known version, from its row, its data files and a clone's sources."""
    steps = [(Move([old.casefold()], [new.casefold()], True),) for old, new in record.renamed_columns]
    lineage = Lineage(start.fields, tuple(steps), starts_late=start.version > 1)
    if lineage.starts_late and (written := schema_history.fields_as_written(head, start.version)):
        lineage = replace(lineage, fields=written).after([Change(start.fields, Ids.UNKNOWN, start.time)])
    roots = datasets.borrowed_roots(head)
    others = Table.objects.filter(state=Table.State.PRESENT).exclude(id=record.id).select_related("catalog")
    for source in others if roots else ():
        if any(is_within(root, source.uri) for root in roots):
            try:
                lineage = _with_past_of(lineage, _lineage_at(source, start))
            except LancegateError:
                continue
    return lineage


def _lineage_at(source: Table, start: Outline) -> Lineage:
    """The source's lineage at the cloned version, whose number is that of the shallow clone's first version."""
    try:
        return view(source, snapshots.snapshot_of(source, At(start.version))).lineage
    except NotFound:
        return catch_up(source)


def _with_past_of(lineage: Lineage, source: Lineage) -> Lineage:
    steps, handovers = source.steps + lineage.steps, source.handovers + lineage.handovers
    return replace(lineage, steps=steps, handovers=handovers, starts_late=source.starts_late)


def pass_on(source: Table, cloned: Snapshot, clone: Table) -> None:
    """Give a clone its source's lineage, so that rules on the columns' former names apply to it too."""
    past = view(source, cloned).lineage
    catch_up(clone, lambda own: _with_past_of(replace(own, steps=(), handovers=()), past))


def note_new_columns(record: Table, sources: Mapping[str, Iterable[str]]) -> None:
    """Record that new columns are computed only from these source columns. Call it before adding them."""
    noted = {name.casefold(): [each.casefold() for each in columns] for name, columns in sources.items()}
    catch_up(record, lambda lineage: replace(lineage, sources=lineage.sources | noted))
