"""Runs one erasure, a group of tables at a time. Each step is idempotent, so it can be repeated after a crash."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any
from uuid import UUID

import pyarrow as pa
from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from lancegate.core import version_ranges
from lancegate.core.errors import Changed, ConcurrentModification, Conflict, TableUnreadable
from lancegate.core.names import TableRef
from lancegate.core.processes import caches, changes, locks
from lancegate.core.versions import MAIN, Point
from lancegate.door.access import commits
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation.work import Work
from lancegate.door.blobs import disk_cache
from lancegate.door.catalogs import trash
from lancegate.door.erasure import filters, reach, records
from lancegate.door.erasure.reach import Group, Relative
from lancegate.door.reads import scanning
from lancegate.door.reads.row_keys import key_text
from lancegate.door.upkeep import vacuum
from lancegate.engine.erasure import reports
from lancegate.engine.erasure.families import Derived, Family
from lancegate.engine.erasure.plans import Plan
from lancegate.engine.erasure.rewriting import Journal
from lancegate.engine.erasure.sweeping import Sweep
from lancegate.engine.erasure.values import Values
from lancegate.engine.format.histories import Member
from lancegate.engine.lsm import compaction
from lancegate.records.audit import log
from lancegate.records.catalog.models import Table
from lancegate.records.jobs import events
from lancegate.records.jobs.models import Event, Job, State
from lancegate.records.views.models import View
from lancegate.records.views.registry import made_from

KIND = "erase"

_SEARCHES = 6  # most searches under the locks; two are enough unless another program keeps committing the rows
_CAVEATS = {
    "external_blobs": "The rows point at files outside their table, which stay.",
    "foreign_files": "These tables read the rows from files in other folders, which stay.",
    "unexamined_files": "These have data files that no version names, and that lack the filter's columns. "
    "A vacuum removes them after a week.",
    "metadata": "A comment, a property, or the name of a tag or a branch of these tables spells an erased value.",
    "view_history": "In the tags, branches and clones of these views, older rows were only found by their values.",
    "database": "The database still spells an erased value, for example in a policy, a saved query or an active job.",
}


class _Busy(Exception):
    """The locks must be let go, and taken again."""


class Erasing:
    """``saved`` is what ``save`` was last given, if an earlier attempt got that far. It holds erased values."""

    def __init__(
        self, table: OpenTable, text: str, work: Work, erasure_id: UUID, saved: str | None, save: Callable[[str], None]
    ) -> None:
        self._table, self._work, self._id, self._save_as = table, work, str(erasure_id), save
        self._state: dict[str, Any] = json.loads(saved or '{"journals": {}, "since": {}, "report": {}}')
        self._wanted = _restored(self._state["wanted"]) if saved else filters.wanted(table, text)
        self._values = Values(self._state.get("texts", []), set(map(tuple, self._state.get("keys", ()))))
        self._groups = reach.groups(table)
        self._report: dict[str, Any] = self._state["report"]
        self._stage = "searching", 0.0

    def dry_run(self) -> dict[str, Any]:
        for number, group in enumerate(self._groups):
            self._progress("searching", number / len(self._groups))
            opened = reach.authorize(self._table.caller, group)
            opened = {key: scanning.drained(each) for key, each in opened.items()}
            since = opened[group[0].record.id].version if group[0].record.id in opened else None
            family, members = self._family(group, since), reach.members(group, opened)
            self._note(group, members, family, family.plan(members))
            self._note_sweep(group, members, family.sweep())
        return self._result()

    def run(self, refresh: Callable[[TableRef, bool], int], most_rows: int | None) -> dict[str, Any]:
        """``refresh`` brings a materialized view up to date, from all rows if asked, and gives its version."""
        views = [group[0] for group in self._groups if reach.is_view(group) and not group[0].is_dropped]
        for group in self._groups:
            reach.authorize(self._table.caller, group)
        for view in (each for each in views if str(each.record.id) not in self._state["since"]):
            # Rows that leave the view after this version were removed by the erasure.
            self._state["since"][str(view.record.id)] = refresh(view.ref, False)
        for number, group in enumerate(self._groups):
            if group[0] in views:
                refresh(group[0].ref, True)
            self._erase(group, 0.05 + 0.85 * number / len(self._groups), 0.85 / len(self._groups), most_rows)
        self._progress("clearing the records", 0.92)
        relatives = [each for group in self._groups for each in group]
        ids, names = [each.record.id for each in relatives], [str(each.ref) for each in relatives]
        scrubbed = records.scrub_audit_log(self._values, ids, names)
        self._report["audit_records"] = self._report.get("audit_records", 0) + scrubbed
        records.scrub_the_rest(self._values, set(self._wanted.literals), ids)
        self._save()
        if not records.clear_free_space(self._values):
            self._caveat("database")
        caches.empty()
        return self._result()

    def _progress(self, stage: str, fraction: float) -> None:
        self._stage = stage, fraction
        self._work.progress(*self._stage)

    def _family(self, group: Group, since: int | None) -> Family:
        key = str(group[0].record.id)
        return Family(
            self._wanted,
            self._values,
            Journal(**self._state["journals"].get(key, {})),
            derived=Derived(since) if reach.is_view(group) else None,
            most_rows=settings.ERASURE_MAX_ROWS,
            spool_folder=settings.SPOOL,
            on_progress=lambda: self._work.progress(*self._stage),
        )

    def _erase(self, group: Group, start: float, share: float, most_rows: int | None) -> None:
        """Erase from one group. Most work is done before locking, and only what changed meanwhile under the locks."""
        family = self._family(group, self._state["since"].get(str(group[0].record.id)))
        self._progress("searching", start)
        with suppress(TableUnreadable):  # a vacuum may have removed a file meanwhile
            plan = family.plan(reach.members(group, reach.authorize(self._table.caller, group)))
            self._check_count(family, most_rows)
            self._progress("rewriting", start + 0.3 * share)
            family.rewriter.write_files(plan)
        while True:
            group[:] = reach.group_of(group[0])
            try:
                with self._locked(group) as members:
                    return self._erase_under_locks(group, members, family, start + 0.7 * share, most_rows)
            except _Busy:
                self._progress("waiting for other jobs", start)
                time.sleep(0.5)
                while _has_other_jobs(group):
                    self._progress("waiting for other jobs", start)
                    time.sleep(0.5)

    def _check_count(self, family: Family, most_rows: int | None) -> None:
        if most_rows is not None and family.rows > most_rows and not self._report:
            raise Changed(f"The filter matches {family.rows} rows, and max_rows is {most_rows}. Nothing was erased.")

    @contextmanager
    def _locked(self, group: Group) -> Iterator[list[Member]]:
        """Lock the group's tables in order of id, so that two erasures cannot deadlock."""
        opened, relatives = reach.authorize(self._table.caller, group), sorted(group, key=lambda each: each.record.id)
        with ExitStack() as held:
            for view_id in (each.record.id for each in group[:1] if reach.is_view(group)):
                held.enter_context(locks.hold(f"refresh {view_id}"))
            for relative in relatives:
                if relative.is_dropped:
                    trash.take_in(entry := held.enter_context(trash.holding(relative.record.id)), float("inf"))
                    if entry.stage == trash.Stage.PURGING:
                        trash.purge(entry)
                        self._groups = [each for each in self._groups if each is not group]
                    if entry.stage != trash.Stage.KEPT:
                        raise Conflict(f"The dropped table {relative.ref} is being moved. Retry the job.")
                    continue
                current = held.enter_context(commits.write_lock(opened[relative.record.id], commits.Change.ERASE))
                held.enter_context(vacuum.deleting(current, 10))
                compaction.clear(commits.snapshot(current).memwal, commits.snapshot(current).location)
                opened[current.id] = current
            now = reach.group_of(group[0])  # a clone may have been made, or dropped, before the locks were ours
            if [(each.record.id, each.is_dropped) for each in now] != [
                (each.record.id, each.is_dropped) for each in group
            ]:
                raise _Busy
            yield reach.members(now, opened)

    def _erase_under_locks(
        self, group: Group, members: list[Member], family: Family, fraction: float, most_rows: int | None
    ) -> None:
        rewriter, caller = family.rewriter, self._table.caller
        for number in range(_SEARCHES):
            self._progress("searching again" if number else "searching under the lock", fraction)
            plan = family.plan(members)
            self._check_count(family, most_rows)
            if not (rewriter.is_needed(plan) or family.journal.heads):
                self._note(group, members, family, plan)
                break
            self._progress("rewriting", fraction)
            rewriter.write_files(plan)
            self._work.point_of_no_return()
            rewriter.note(plan)
            self._note(group, members, family, plan)
            self._save(group, family)
            self._progress("replacing versions", fraction)
            rewriter.replace_manifests(plan, self._id)
            rewriter.renew_heads(plan, self._id, caller.user)
            _announce(group, members, plan, caller.user)
        else:
            raise ConcurrentModification("Another program keeps writing the rows back. Stop it, and retry the job.")
        sweep = family.sweep()
        if sweep.strays and _has_other_jobs(group):  # they may be about to commit those files
            raise _Busy
        self._work.point_of_no_return()
        self._note_sweep(group, members, sweep)
        self._save(group, family)
        _tell_every_process(group)
        self._progress("deleting files", fraction)
        sweep.remove(family.journal.managed, settings.SPOOL)
        if family.journal.managed:  # those files have changed in place
            _tell_every_process(group)
        for relative in (each for each in group if not each.is_dropped):
            log.note_commit(
                str(relative.ref), None, self._report["tables"][str(relative.record.id)]["branches"].get(MAIN, 0)
            )

    def _save(self, group: Group | None = None, family: Family | None = None) -> None:
        if group and family:
            self._state["journals"][str(group[0].record.id)] = asdict(family.journal)
        schema = self._wanted.schema.serialize().to_pybytes().hex()
        self._state["wanted"] = asdict(replace(self._wanted, schema=schema))
        self._save_as(json.dumps(self._state | {"texts": self._values.texts, "keys": list(self._values.keys)}))

    def _add(self, **found: Any) -> None:
        self._report.update(reports.merged(self._report, found))

    def _caveat(self, kind: str, *relatives: Relative) -> None:
        self._add(caveats={kind: [str(each.ref) for each in relatives]})

    def _note(self, group: Group, members: list[Member], family: Family, plan: Plan) -> None:
        self._values.keys |= {(field.name.casefold(), key_text(field, value)) for field, value in family.cells}
        self._add(rows={str(group[0].record.id): family.rows}, changed_since=family.changed_since)
        self._add(external_blobs=len(family.external))
        for relative, member in zip(group, members, strict=True):
            report = reports.of(plan, member)
            if report.pop("has_foreign_files"):
                self._caveat("foreign_files", relative)
            dropped = sorted(
                {name for version, name in family.rewriter.dropped_indexes if version.line.member is member}
            )
            named = {"name": str(relative.ref), "relation": relative.relation, "dropped": relative.is_dropped}
            self._add(tables={member.id: named | report | {"indexes_dropped": dropped, "stray_files": 0}})
        if family.external:
            self._caveat("external_blobs")
        if reach.is_view(group) and (len(plan.history.lines) > 1 or any(each.is_needed for each in plan.kept)):
            self._caveat("view_history", group[0])

    def _note_sweep(self, group: Group, members: list[Member], sweep: Sweep) -> None:
        for relative, member in zip(group, members, strict=True):
            self._add(
                tables={
                    member.id: {"stray_files": sum(len(each.paths) for each in sweep.strays if each.member is member)}
                }
            )
            for kind, among in (("unexamined_files", sweep.unexamined), ("metadata", sweep.quoting)):
                if member in among:
                    self._caveat(kind, relative)

    def _result(self) -> dict[str, Any]:
        report, relatives = self._report, [each for group in self._groups for each in group]
        tables = [
            each
            | {
                name: {line: version_ranges.spell(own) for line, own in each[name].items()}
                for name in ("versions_removed", "versions_rewritten")
            }
            for each in report["tables"].values()
        ]
        for each in tables:
            each["indexes_rebuilt"] = [name for name in each["indexes_rebuilt"] if name not in each["indexes_dropped"]]
        caveats = [
            {"kind": kind, "detail": _CAVEATS[kind], "names": names}
            for kind, names in report.get("caveats", {}).items()
        ]
        return {
            "table": str(self._table.ref),
            "rows": sum(report["rows"].values()),
            "rows_changed_since": report["changed_since"],
            "external_blobs": report["external_blobs"],
            "audit_records": report.get("audit_records"),
            "tables": tables,
            "beyond_reach": [*caveats, *reach.beyond(self._table.caller, relatives)],
        }


def _restored(saved: dict[str, Any]) -> filters.Wanted:
    """Rebuild the filter from saved state, since the version that had its columns may be gone by now."""
    schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(saved["schema"])))
    return replace(filters.Wanted(**saved), schema=schema, point=Point(**saved["point"]))


def _has_other_jobs(group: Group) -> bool:
    others = Job.objects.filter(table_id__in=[each.record.id for each in group]).exclude(kind=KIND)
    return others.filter(Q(state=State.RUNNING) | Q(split__is_open=True, is_maintenance=False)).exists()


def _announce(group: Group, members: list[Member], plan: Plan, user: str) -> None:
    for relative, member in zip(group, members, strict=True):
        for version in (
            each for each in plan.kept if each.line.member is member and member.is_live and plan.lost[each]
        ):
            for tag in version.tags:
                where: dict[str, Any] = {"version": version.number, "branch": version.line.branch or MAIN}
                events.emit(Event.TAG_MOVED, relative.ref, tag=tag, user=user, **where)
    _tell_every_process(group)


def _tell_every_process(group: Group) -> None:
    """Invalidate caches and view refresh marks, which go by version numbers whose contents have now changed."""
    ids = [each.record.id for each in group]
    Table.objects.filter(id__in=ids).update(erased_at=timezone.now())
    View.objects.filter(id__in=[view.id for each in ids for view in made_from(each)]).update(reflects=None)
    changes.announce()
    caches.empty()
    disk_cache.tidy()
    if any(each.record.catalog.is_on_s3 for each in group):
        time.sleep(changes.LIFETIME)  # wait until other machines have seen the change
