"""What the Indexes and Maintenance tabs share."""

from collections.abc import Collection, Mapping
from typing import Any

from django.http import HttpRequest

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import At, TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.upkeep import indexes
from lancegate.services.automation import jobs
from lancegate_console.table_pages import asked_at, bound

_RUNS_READ = 50


def inspected(request: HttpRequest, caller: Caller, name: str, detail: str) -> OpenTable:
    return bound(indexes.open_to_inspect(caller, TableRef.parse(name), asked_at(request), detail=detail))


def maintained(
    request: HttpRequest, caller: Caller, name: str, detail: str, *, unrestricted: bool = False
) -> OpenTable:
    """The latest version of the branch that the address names."""
    at = At(branch=asked_at(request).branch)
    return bound(
        open_table(caller, TableRef.parse(name), Action.MAINTAIN, at, unrestricted=unrestricted, detail=detail)
    )


def queue(table: OpenTable, kind: str, options: Mapping[str, Any]) -> jobs.JobView:
    """Submit a job. A second click gets the first click's job, if that has not started."""
    return jobs.submit(table.caller, kind, table.ref, {**options, "branch": table.branch}, coalesce=True)


def runs_of(table: OpenTable, kinds: Collection[str]) -> list[jobs.JobView]:
    """Newest first."""
    return [job for job in jobs.list_jobs(table.caller, table=table.ref, limit=_RUNS_READ).items if job.kind in kinds]
