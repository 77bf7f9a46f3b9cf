"""Finds the columns that a user's masks cover through a tag, or through a column that they were copied from.

It reads only the database, and checks no permission.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from uuid import UUID

import pyarrow as pa

from lancegate.core.actions import Action, Mask, strictest
from lancegate.core.lineage import Lineage, overlaps
from lancegate.core.names import TableRef
from lancegate.core.processes import changes
from lancegate.door.people import lineage
from lancegate.door.people.lineage import View
from lancegate.records.iam.evaluator import Decision
from lancegate.records.iam.statements import Statement
from lancegate.records.jobs import owners
from lancegate.records.labels.models import ColumnOrigin, ColumnTag

Statements = tuple[Statement, ...]


def applied(decision: Decision, table_id: UUID | None) -> Decision:
    """Add the masks that the table's current labels imply. A mask on a tag that the table lacks restricts nothing."""
    if not decision.masking:
        return decision
    is_labelled = table_id is not None and table_id in labelled_tables(None)
    labelled = _masks((table_id, decision.statements, decision.masking)) if table_id and is_labelled else {}
    named = [pair for each in decision.statements for pair in each.masks.items()]
    return replace(decision, masks=strictest([*named, *labelled.items()]), labelled=labelled)


@changes.cached_until_change
def labelled_tables(_: None) -> frozenset[UUID]:
    return frozenset(
        ColumnTag.objects.values_list("table_id", flat=True).union(ColumnOrigin.objects.values("table_id"))
    )


@changes.cached_until_change
def tags_of(table_id: UUID) -> list[tuple[str, str]]:
    """Each column, by the name that it had when it was tagged, with one of its tags."""
    return sorted(ColumnTag.objects.filter(table_id=table_id).values_list("column", "tag"))


@changes.cached_until_change
def origins_of(table_id: UUID) -> list[ColumnOrigin]:
    return list(ColumnOrigin.objects.filter(table_id=table_id).order_by("id"))


@changes.cached_until_change
def known_view(table_id: UUID) -> View:
    """The table's columns as they were last recorded. The table itself may no longer exist."""
    row = lineage.stored(table_id)
    return lineage.last_seen(row) if row else View(Lineage(()), pa.schema([]), ())


@changes.cached_until_change
def _masks(asked: tuple[UUID, Statements, Statements]) -> dict[str, Mask]:
    table_id, deciding, masking = asked
    reading = [each for each in masking if Action.SELECT in each.actions]
    return strictest([*_by_tag(table_id, deciding), *_inherited(table_id, reading, deciding)])


def _by_tag(table_id: UUID, statements: Iterable[Statement]) -> Iterator[tuple[str, Mask]]:
    masks = strictest(pair for each in statements for pair in each.tag_masks.items())
    return ((column, masks[tag]) for column, tag in (tags_of(table_id) if masks else ()) if tag in masks)


def _inherited(table_id: UUID, statements: list[Statement], deciding: Statements) -> Iterator[tuple[str, Mask]]:
    """A mask on a column covers each column that was made from it, directly or through others."""
    origins = _upstream(table_id)
    masked: defaultdict[UUID, dict[str, Mask]] = defaultdict(dict)
    for source_id, stored_name in {(each.source_id, each.source_name) for each in origins}:
        ref, view = TableRef.parse(owners.name_now(source_id) or stored_name), known_view(source_id)
        covering = [each for each in statements if each.covers(ref.parts)]
        # Where a statement covers the copy too, the copy's own tags decide, so that one can be taken off there.
        tagged = _by_tag(source_id, (each for each in covering if each not in deciding))
        renamed = [(name, mask) for column, mask in tagged for name in view.names_of(column)]
        masked[source_id] = strictest([*masked[source_id].items(), *view.masks(covering, ref).items(), *renamed])
    reached: dict[int, Mask] = {}
    while news := [
        (each, mask) for each in origins if (mask := _passed(each, masked)) != reached.get(each.pk) and mask
    ]:
        for origin, mask in news:
            reached[origin.pk] = mask
            names = known_view(origin.table_id).names_of(origin.column)
            masked[origin.table_id] = strictest([*masked[origin.table_id].items(), *((name, mask) for name in names)])
    return ((each.column, reached[each.pk]) for each in origins if each.table_id == table_id and each.pk in reached)


def _passed(origin: ColumnOrigin, masked: defaultdict[UUID, dict[str, Mask]]) -> Mask | None:
    """The mask that an origin inherits. None if there is none, or the copy was made through one at least as strict."""
    found = (mask for name, mask in masked[origin.source_id].items() if overlaps(name, origin.aliases))
    mask = max(found, key=list(Mask).index, default=None)
    if origin.masked_as and Mask(origin.masked_as).or_stricter(mask) == origin.masked_as:
        return None
    # An expression may move any characters into the last four.
    return Mask.HASH if mask is Mask.LAST4 and not origin.is_copy else mask


def _upstream(table_id: UUID) -> list[ColumnOrigin]:
    found: list[ColumnOrigin] = []
    seen, waiting = {table_id}, [table_id]
    while waiting:
        origins = [each for each in origins_of(waiting.pop()) if each.inherits_masks]
        found += origins
        waiting += {each.source_id for each in origins} - seen
        seen.update(waiting)
    return found
