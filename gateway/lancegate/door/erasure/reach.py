"""The tables that an erasure changes, the caller's right to each, and what lies beyond them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import TopologicalSorter
from typing import Any
from uuid import UUID

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput, TableNotFound
from lancegate.core.names import TableRef
from lancegate.core.versions import Point
from lancegate.door.access import decisions, refreshing, snapshots, whole_table
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import clones, stores, trash
from lancegate.door.people import labels
from lancegate.door.upkeep import leases
from lancegate.door.versions import protection
from lancegate.engine.format.histories import Member
from lancegate.engine.storage.locations import real
from lancegate.engine.versions import references
from lancegate.records.catalog.models import Table
from lancegate.records.lineage import origins
from lancegate.records.lineage.models import Origin
from lancegate.records.publishing.models import Publication
from lancegate.records.views import registry as views

# The report reveals which versions hold a match.
NEEDS = (Action.DELETE, Action.MAINTAIN, Action.SELECT, Action.READ_HISTORY)

_STORED = (Table.State.PRESENT, Table.State.DROPPED)


@dataclass(frozen=True)
class Relative:
    record: Table
    relation: str  # table, dropped table, dropped copy, materialized view or shallow clone

    @property
    def is_dropped(self) -> bool:
        return self.record.state == Table.State.DROPPED

    @property
    def ref(self) -> TableRef:
        return self.record.dropped.ref if self.is_dropped else self.record.ref


Group = list[Relative]  # a table, and then the shallow clones that read its files


def may_erase(caller: Caller, ref: TableRef) -> bool:
    return decisions.evaluate(caller, NEEDS[0], ref, also=NEEDS[1:], unrestricted=True).allowed


def open_to_erase(caller: Caller, ref: TableRef) -> OpenTable:
    """Open a table to erase from. A protected main also needs the right to publish, as any other change to it does."""
    table = open_table(caller, ref, NEEDS[0], also=NEEDS[1:], unrestricted=True, detail="erase")
    if protection.is_protected(table.id) and not decisions.may(caller, Action.PUBLISH, ref):
        table.refuse(f"Its main is protected, so an erasure also needs {Action.PUBLISH}.")
    return table


def groups(table: OpenTable) -> list[Group]:
    """The groups to erase from, in order: the table's own first, and each view's after the groups that it reads."""
    table.expect(*NEEDS)
    if views.by_id(table.id):
        raise InvalidInput(f"{table.ref} is a materialized view. Erase the rows from its source, which reaches it too.")
    clones.discover_clones(table.record.catalog)
    dropped = trash.entries().filter(table__catalog=table.record.catalog).order_by("dropped_at")
    waiting = [Relative(table.record, "table")]
    waiting += [Relative(each.table, "dropped table") for each in dropped if each.ref == table.ref]
    found: dict[UUID, Group] = {}
    firsts: dict[UUID, UUID] = {}
    order: TopologicalSorter[UUID] = TopologicalSorter()
    for first in waiting:
        if first.record.id in firsts:
            continue
        found[first.record.id] = group = [each for each in group_of(first) if each.record.id not in firsts]
        firsts |= {each.record.id: first.record.id for each in group}
        waiting += _dropped_copies(table.caller, group) if not is_view(group) else []
        for view in (view for each in group for view in views.made_from(each.record.id) if view.is_materialized):
            if record := Table.objects.select_related("catalog").filter(id=view.id, state__in=_STORED).first():
                waiting.append(Relative(record, "materialized view"))
                order.add(record.id, first.record.id)
    sources = [group for group in found.values() if not is_view(group)]
    return sources + [found[each] for each in order.static_order() if each in found and is_view(found[each])]


def _dropped_copies(caller: Caller, group: Group) -> list[Relative]:
    """The deep clones in the trash, where no job can run. Those the caller may not erase from are only reported."""
    made = Origin.objects.filter(source_id__in=[each.record.id for each in group], kind=Origin.Kind.CLONE)
    dropped = trash.entries().filter(table_id__in=made.values("table_id"), table__catalog__read_only=False)
    copies = [Relative(each.table, "dropped copy") for each in dropped.order_by("dropped_at")]
    return [each for each in copies if may_erase(caller, each.ref) and not _is_masked_in_trash(caller, each)]


def _is_masked_in_trash(caller: Caller, dropped: Relative) -> bool:
    """A decision on its name sees the column tags and inherited masks of whichever table has that name now."""
    decision = decisions.evaluate(caller, Action.SELECT, dropped.ref)
    return not labels.applied(decision, dropped.record.id).is_unrestricted


def is_view(group: Group) -> bool:
    return group[0].relation == "materialized view"


def group_of(first: Relative) -> Group:
    """The table and all its shallow clones, read again from the database."""
    record = Table.objects.select_related("catalog").filter(id=first.record.id, state__in=_STORED).first()
    if record is None:
        raise TableNotFound(f"The table {first.ref} was removed meanwhile.")
    group = [Relative(record, first.relation)]
    for relative in group:
        known = {each.record.id for each in group}
        new = {each.table.id: each.table for each in clones.readers(relative.record) if each.table.id not in known}
        group += [Relative(each, "shallow clone") for each in new.values()]
    return group


def authorize(caller: Caller, group: Group) -> dict[UUID, OpenTable]:
    """Authorize each table separately, as a clone may have rows of its own. Returns handles for the live tables."""
    opened = {}
    for relative in group:
        if not relative.is_dropped:
            opened[relative.record.id] = table = open_to_erase(caller, relative.ref)
            if table.id != relative.record.id:
                raise TableNotFound(f"The table {relative.ref} was dropped or renamed meanwhile.")
            if relative.relation == "materialized view":
                refreshing.open_to_refresh(caller, relative.ref)
            continue
        if _is_masked_in_trash(caller, relative):
            decisions.refuse(caller, NEEDS[0], relative.ref, decisions.NEEDS_ALL, "erase in the trash")
        for action in NEEDS:
            decisions.require(caller, action, relative.ref, unrestricted=True, detail="erase in the trash")
        if relative.record.catalog.read_only:
            raise Conflict(f"The dropped table {relative.ref} may hold the rows, and its catalog is read-only.")
    return opened


def members(group: Group, opened: dict[UUID, OpenTable]) -> list[Member]:
    readers = [(source, each) for source in group for each in clones.readers(source.record)]
    found = []
    for relative in group:
        record, location = relative.record, stores.location_of(relative.record)
        sources = [(source, clone) for source, clone in readers if clone.table.id == record.id]
        in_trash = [each.record for each in (*(source for source, _ in sources), relative) if each.is_dropped]
        found.append(
            Member(
                str(record.id),
                location.at(real(location.uri)),
                is_live=not relative.is_dropped,
                moved={real(trash.origin_of(each.dropped).uri): real(each.uri) for each in in_trash},
                sources=[
                    (str(source.record.id), Point(each.branch, each.version))
                    for source, each in sources
                    if each.version
                ],
                needed=set(_needed(opened[record.id])) if record.id in opened else (),
                check_bases=partial(_check_bases, relative),
            )
        )
    return found


def _check_bases(relative: Relative, places: list[str | None]) -> None:
    origins_in_trash = (
        [relative.record, *Table.objects.filter(clones__table=relative.record)]
        if places and relative.is_dropped
        else []
    )
    own = [trash.origin_of(each.dropped).uri for each in origins_in_trash if each.state == Table.State.DROPPED]
    snapshots.check_places(relative.record, places, own)


def _needed(table: OpenTable) -> Iterator[Point]:
    """The versions that data loaders have leased, and those that the next publish of a branch starts from."""
    yield from leases.points(table)
    for branch in references.branches(whole_table.snapshot(table)).values():
        published = Publication.objects.filter(table_id=table.id, branch_id=branch.id)
        yield from (Point(branch.name, number) for number in published.values_list("branch_version", flat=True))


def beyond(caller: Caller, relatives: Sequence[Relative]) -> Iterator[dict[str, Any]]:
    """List the copies that the erasure cannot reach, as known from the database and stores without reading files."""
    copied = Table.objects.filter(id__in=origins.copies_of(each.record.id for each in relatives), state__in=_STORED)
    copies = [Relative(each, "copy") for each in copied.select_related("catalog")]
    copies += [Relative(clone.table, "copy") for each in list(copies) for clone in clones.readers(each.record)]
    if copies:
        yield _named(caller, "copies", "Rows were copied into these tables. Erase there too.", copies)
    ids = [each.record.id for each in relatives]
    sources = Table.objects.filter(clones__table_id__in=ids).exclude(id__in=ids).select_related("catalog").distinct()
    if cloned := [Relative(each, "source") for each in sources]:
        yield _named(caller, "sources", "It is a shallow clone of these tables, which keep their rows.", cloned)
    catalogs = {each.record.catalog for each in relatives}
    states = {each.name: stores.root_of(each).files.keeps_old_versions() for each in catalogs}
    if names := sorted(name for name, state in states.items() if state is not False):
        known = "keeps" if all(states[name] for name in names) else "may keep"
        detail = f"The bucket of these catalogs {known} old versions of objects. Expire them in the store."
        yield {"kind": "versioned_bucket", "detail": detail, "names": names}
    detail = "Backups, exports, uploads that await an import, logs and whatever clients have read are not changed."
    yield {"kind": "backups", "detail": detail, "names": []}


def _named(caller: Caller, kind: str, detail: str, relatives: list[Relative]) -> dict[str, Any]:
    """Build a report entry for these tables. Those that the caller may not read are counted but not named."""
    refs = {each.ref: each for each in relatives}
    shown = [each for ref, each in refs.items() if decisions.may(caller, Action.SELECT, ref)]
    hidden = len(refs) - len(shown)
    names = sorted(f"{each.ref}{' (dropped)' * each.is_dropped}" for each in shown)
    return {"kind": kind, "detail": detail + f" You may not see {hidden} of them." * bool(hidden), "names": names}
