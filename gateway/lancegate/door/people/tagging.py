"""Shows, sets and removes column tags, and ends the masks that a column inherits.

These belong to the table, not to a version: they hold at once, in every version and branch.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from django.db import transaction

from lancegate.core.actions import Action, Mask
from lancegate.core.caller import Caller
from lancegate.core.errors import ColumnNotFound, Conflict, InvalidInput
from lancegate.core.lineage import is_within, overlaps
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.processes import changes, locks
from lancegate.door.access import decisions, masks, metadata
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.people import carrying, labels
from lancegate.door.people.lineage import View
from lancegate.records.iam.statements import checked_tag
from lancegate.records.labels.models import ColumnOrigin, ColumnTag


class Tagged(NamedTuple):
    column: str
    tag: str
    is_present: bool


def tags_in(table: OpenTable) -> dict[str, list[str]]:
    """Each column's and field's tags, by its dotted name in this version. A computed column has its inputs' tags."""
    found = defaultdict(set)
    if stored := labels.tags_of(table.id):
        view = metadata.column_lineage(table)
        for column, tag in stored:
            for name in _covered(view, column):
                found[name].add(tag)
    return {name: sorted(tags) for name, tags in found.items()}


def list_tags(table: OpenTable) -> list[Tagged]:
    """List the table's tags. Those on columns that this version lacks are included, as they apply in other versions."""
    table.expect(Action.SELECT)
    found = [Tagged(column, tag, True) for column, tags in tags_in(table).items() for tag in tags]
    if stored := labels.tags_of(table.id):
        view = metadata.column_lineage(table)
        found += [Tagged(column, tag, False) for column, tag in stored if not _covered(view, column, certainly=True)]
    return sorted(found)


def _covered(view: View, column: str, *, certainly: bool = False) -> list[str]:
    names = _same(view, column) if certainly else view.names_of(column)
    return [".".join(path) for path in masks.bind(dict.fromkeys(names, Mask.NULL), view.schema)]


def _same(view: View, column: str) -> set[str]:
    return view.lineage.names_for(column, view.fields)[0]


def may_tag(caller: Caller, ref: TableRef) -> bool:
    """Whether the caller may set tags. It needs the rights to change the schema, except that tag masks are ignored.

    Otherwise setting one tag could keep the caller from setting the next.
    """
    decision = decisions.evaluate(caller, Action.ALTER_TABLE, ref, also=[Action.SELECT])
    return decision.allowed and not decision.row_filters and not any(each.masks for each in decision.statements)


def _names(table: OpenTable, view: View, columns: Sequence[str], others: Collection[str] = ()) -> list[str]:
    """Resolve columns to the names that labels use. ``others`` are accepted even though this version lacks them."""
    if not columns:
        raise InvalidInput("Name at least one column.", field="columns")
    known = {name: name for name in others}
    known |= {name: each.name for each in view.fields for name in (each.long_name, each.name)}
    names = [known.get(column.casefold()) or known.get(column.replace("`", "").casefold()) for column in columns]
    if None in names:
        raise ColumnNotFound(f"There is no column {columns[names.index(None)][:200]!r} in {table.ref}.")
    return list(filter(None, names))


def _detail(verb: str, columns: Sequence[str]) -> str:
    return f"{verb} {', '.join(columns)}"[:1000]


def set_tag(caller: Caller, ref: TableRef, columns: Sequence[str], tag: str, at: At = LATEST) -> None:
    """Tag these columns and those derived from them. No table file changes, so the catalog may be read-only."""
    detail = _detail(f"set the tag {tag[:100]} on", columns)
    decisions.require(caller, Action.ALTER_TABLE, ref, detail=detail)
    if not may_tag(caller, ref):
        reason = f"It also needs {Action.SELECT} with no row filter, and no mask other than by tags."
        decisions.refuse(caller, Action.ALTER_TABLE, ref, reason, detail)
    table, tag = open_table(caller, ref, Action.SELECT, at, detail="column tags"), checked_tag(tag)
    view = metadata.column_lineage(table)
    names = _names(table, view, columns)
    if table.branch:  # main knows nothing of a rename on a branch
        names = [each for name in names for each in _same(view, name)]
    with locks.hold(carrying.LOCK), transaction.atomic():
        carrying.add_tags((table.id, name, tag) for name in names)
        changes.announce()


def _open_to_lift(caller: Caller, ref: TableRef, at: At, detail: str) -> tuple[OpenTable, View]:
    """Open a table to remove labels. A caller whom a label masks is restricted, and so cannot remove it."""
    decisions.require(caller, Action.ALTER_TABLE, ref, unrestricted=True, detail=detail)
    table = open_table(caller, ref, Action.SELECT, at, unrestricted=True, detail="column tags")
    return table, metadata.column_lineage(table)


def unset_tag(caller: Caller, ref: TableRef, columns: Sequence[str], tag: str, at: At = LATEST) -> None:
    """Remove a tag. Refuses unless exactly these columns, their fields and their computed columns would lose it."""
    table, view = _open_to_lift(caller, ref, at, _detail(f"remove the tag {tag[:100]} from", columns))
    with locks.hold(carrying.LOCK), transaction.atomic():
        rows = ColumnTag.objects.filter(table_id=table.id, tag=(tag := checked_tag(tag)))
        stored = list(rows.values_list("column", flat=True))
        names = _names(table, view, columns, stored)
        going = [each for each in stored if any(is_within(one, name) for one in _same(view, each) for name in names)]
        for column in sorted(set(stored) - set(going)):
            covered = {*view.names_of(column), *(each.casefold() for each in _covered(view, column))}
            if kept := next((name for name in names if any(is_within(name, each) for each in covered)), None):
                raise Conflict(f"{kept!r} has the tag {tag} through {column!r}. Remove it from both at once.")
        losing = {each.name for column in going for each in view.fields if each.name in view.names_of(column)}
        if others := sorted(each for each in losing if not overlaps(each, names)):
            raise Conflict(
                f"{others[0]!r} may hold the same values, and would lose {tag} too. Remove it from both at once."
            )
        rows.filter(column__in=going).delete()
        changes.announce()


def drop_inherited_masks(caller: Caller, ref: TableRef, columns: Sequence[str], at: At = LATEST) -> None:
    """Stop these columns from inheriting their source columns' masks, until values are copied in again."""
    table, view = _open_to_lift(caller, ref, at, _detail("drop the inherited masks of", columns))
    with locks.hold(carrying.LOCK), transaction.atomic():
        origins = ColumnOrigin.objects.filter(table_id=table.id)
        stored = set(origins.values_list("column", flat=True))
        names = _names(table, view, columns, stored)
        freed = [each for each in stored if any(is_within(one, name) for one in _same(view, each) for name in names)]
        origins.filter(column__in=freed).update(inherits_masks=False)
        changes.announce()
