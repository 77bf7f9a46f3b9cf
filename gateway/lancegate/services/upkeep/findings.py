"""What needs attention on a table, and the job that would fix it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.template.defaultfilters import filesizeformat, pluralize
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.guards import digest
from lancegate.core.names import NamePattern, TableRef
from lancegate.door.access import decisions
from lancegate.door.people import rule_findings
from lancegate.door.upkeep import health
from lancegate.door.upkeep.health import Measures
from lancegate.records.catalog.models import Table
from lancegate.records.jobs.models import Job, State
from lancegate.records.upkeep.models import Health
from lancegate.services.automation import titles
from lancegate.services.upkeep.policies import Policies, Policy

FAILED_JOBS = "failed_jobs"
UNREADABLE = "unreadable"
MISSING_FILES = "missing_files"
STALE_ROWS = "stale_rows"
FIXED_BY = {
    "small_fragments": "optimize",
    "deleted_rows": "optimize",
    "unindexed_rows": "refresh_indexes",
    "old_versions": "vacuum",
    STALE_ROWS: "backfill",
    UNREADABLE: "repair",
}
FAILURES_SHOWN_FOR = timedelta(days=7)
_VERBS = {
    "optimize": "Optimize",
    "refresh_indexes": "Refresh indexes",
    "vacuum": "Vacuum",
    "repair": "Repair",
    "backfill": "Fill now",
}


@dataclass(frozen=True)
class Fix:
    """The kind and options of a job for the finding's table. ``label`` is for its button."""

    kind: str
    label: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def mark(self) -> str:
        """A digest that distinguishes this fix from the table's other fixes."""
        return digest([self.kind, self.options])


@dataclass(frozen=True)
class Finding:
    table: TableRef | NamePattern  # a pattern only for a rule that matches no table
    kind: str
    message: str
    fix: Fix | None  # None if no job would help, or the caller may not run it
    policy: str | None = None  # for a finding about a rule

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ").capitalize()

    @property
    def is_failure(self) -> bool:
        return self.kind in (FAILED_JOBS, UNREADABLE, MISSING_FILES)


def judge(measures: Measures, policy: Policy) -> dict[str, str]:
    """A message for each kind of finding whose threshold is reached."""
    found = {}
    if count := measures.damaged_files:
        found[UNREADABLE] = f"{count:,} data file{pluralize(count, ' is,s are')} missing or cut short."
    if (repeats := measures.repeats) and repeats["rows"]:
        count, key = repeats["rows"], repeats["key"]
        found["repeated_keys"] = (
            f"{count:,} row{pluralize(count, ' repeats,s repeat')} the primary key ({key}) of another. "
            "Change or delete the repeats, or drop the key."
        )
    found |= _of_computed_columns(measures)
    if measures.needless_fragments >= policy.small_fragments:
        after = measures.fragments - measures.needless_fragments
        found["small_fragments"] = f"{measures.fragments:,} fragments hold what {after:,} could, which slows reads."
    stored = measures.rows + measures.deleted_rows
    if measures.droppable_rows and measures.droppable_rows * 100 >= policy.deleted_percent * stored:
        found["deleted_rows"] = f"{measures.deleted_rows / stored:.0%} of the stored rows are deleted ones."
    enough = max(min(policy.unindexed_rows, policy.unindexed_percent * measures.rows / 100), 1)
    if behind := {name: rows for name, rows in measures.unindexed_rows.items() if rows >= enough}:
        most = max(behind.values())
        found["unindexed_rows"] = f"{most:,} row{pluralize(most)} not yet in {', '.join(behind)}."
    if measures.old_versions >= policy.old_versions or measures.reclaimable_bytes >= policy.reclaimable_bytes:
        count, size = measures.old_versions, filesizeformat(measures.reclaimable_bytes)
        found["old_versions"] = f"{count:,} old version{pluralize(count, ' takes,s take')} {size}."
    return found


def _of_computed_columns(measures: Measures) -> dict[str, str]:
    messages: dict[str, list[str]] = {STALE_ROWS: [], "failed_rows": [], "broken_column": []}
    for column in measures.computed:
        if count := column.behind:
            state = "may be" if column.unchecked else pluralize(count, "is,are")
            messages[STALE_ROWS].append(f"{count:,} value{pluralize(count)} of {column.name} {state} missing or stale.")
        if count := column.failed:
            messages["failed_rows"].append(f"{column.name} could not be computed for {count:,} row{pluralize(count)}.")
        if column.problem:
            messages["broken_column"].append(column.problem)
    return {kind: " ".join(sentences) for kind, sentences in messages.items() if sentences}


def of_table(
    caller: Caller, ref: TableRef, messages: dict[str, str], policy: Policy, branch: str | None = None
) -> list[Finding]:
    def fix(kind: str | None) -> Fix | None:
        if kind is None or (
            kind in ("vacuum", "repair") and not decisions.may(caller, Action.MAINTAIN, ref, unrestricted=True)
        ):
            return None
        on_branch = {"branch": branch} if branch and kind != "repair" else {}  # a repair looks at every branch
        return Fix(kind, _VERBS[kind], policy.options_for(kind) | on_branch)

    return [Finding(ref, kind, message, fix(FIXED_BY.get(kind))) for kind, message in messages.items()]


def failures(caller: Caller, table_id: UUID | None = None) -> Iterator[Finding]:
    """Findings for maintenance that failed recently and has not succeeded since.

    They quote the error, so only unrestricted maintainers get them.
    """
    recent = Job.objects.filter(is_maintenance=True, finished_at__gt=timezone.now() - FAILURES_SHOWN_FOR)
    failed = recent.filter(state=State.FAILED, **({"table_id": table_id} if table_id else {})).values("table_id")
    names = dict(Table.objects.filter(id__in=failed, state=Table.State.PRESENT).values_list("id", "full_name"))
    streaks: dict[tuple[Any, ...], list[Job]] = {}
    for job in (
        recent.filter(table_id__in=failed).order_by("number").only("table_id", "kind", "options", "state", "error")
    ):
        work = (job.table_id, job.kind, job.options.get("branch"), job.options.get("name"))
        if job.state == State.FAILED:
            streaks.setdefault(work, []).append(job)
        elif job.state == State.SUCCEEDED and not job.options.get("dry_run"):
            streaks.pop(work, None)
    for *earlier, last in streaks.values():
        name = last.table_id and names.get(last.table_id)
        if name and decisions.may(caller, Action.MAINTAIN, ref := TableRef.parse(name), unrestricted=True):
            times = f" {len(earlier) + 1} times in a row" if earlier else ""
            message = f"“{titles.title_of(last.kind, last.options)}” failed{times}: {last.error}"
            yield Finding(ref, FAILED_JOBS, message, Fix(last.kind, "Try again", last.options))


def lost(caller: Caller) -> Iterator[Finding]:
    for table in Table.objects.filter(state=Table.State.MISSING, lost_at__isnull=False):
        if health.may_see(caller, table.ref):
            message = (
                f"Its files have been missing since {table.lost_at:%Y-%m-%d %H:%M} UTC. "
                "Put them back, or drop the table to forget it."
            )
            yield Finding(table.ref, MISSING_FILES, message, None)


def of_rules(caller: Caller) -> list[Finding]:
    return [Finding(each.resource, each.kind, each.message, None, each.policy) for each in rule_findings.find(caller)]


def list_findings(caller: Caller) -> list[Finding]:
    """The findings of every table that the caller maintains, and of policies if they manage those, failures first.

    A table's findings are those stored by the last sweep.
    """
    decisions.note_read(caller, Action.MAINTAIN, None, "list findings")
    found, policies = [*lost(caller), *failures(caller), *of_rules(caller)], Policies()
    rows = Health.objects.filter(
        findings__isnull=False, table__state=Table.State.PRESENT, table__catalog__read_only=False
    )
    for table_id, name, messages in rows.values_list("table_id", "table__full_name", "findings"):
        ref = TableRef.parse(str(name))
        if health.may_see(caller, ref):
            found += of_table(caller, ref, messages or {}, policies.of(table_id, ref.catalog))
    return sorted(
        found, key=lambda finding: (not finding.is_failure, not finding.policy, finding.table.parts, finding.kind)
    )
