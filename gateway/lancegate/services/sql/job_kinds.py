"""INSERT … SELECT and CREATE TABLE AS from a large table. The statement queues the job, once it has been planned."""

from typing import Any

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.automation.work import Output
from lancegate.door.transfers import copies
from lancegate.door.writes.committing import Written
from lancegate.records.jobs.models import Job
from lancegate.services.automation.job_runs import JobRun, Options, PartitionRun
from lancegate.services.automation.kinds import JobKind
from lancegate.services.sql.messages import STATUS


# Every process that knows of jobs loads this module, and only those that run these two need DataFusion.
def _run(job: JobRun) -> Options:
    from lancegate.services.sql import copy_jobs

    return copy_jobs.run(job)


def _partition(partition: PartitionRun) -> Output:
    from lancegate.services.sql import copy_jobs

    return copy_jobs.run_partition(partition)


def _recover(job: Job, written: Written) -> Options:
    row = ("ok", job.options["operation"], job.table_name, job.options.get("branch"), written.version, written.inserted)
    return dict(zip(STATUS.names, row, strict=True))


def _by_name(caller: Caller, ref: TableRef, options: Options) -> None:
    """CREATE TABLE refers to its target by name and not by id. Its mode decides what happens if the name is taken."""
    decisions.require(caller, Action.CREATE_TABLE, ref, detail="create_table job")


def _clean_up(job: Job) -> None:
    copies.remove_unfinished(job.notes)


_BOTH: dict[str, Any] = {
    "check": lambda request: request.options,
    "run": _run,
    "partition": _partition,
    "recover": _recover,
    "queued_by": "a SQL statement",
}
kinds = [
    JobKind("insert", Action.INSERT, **_BOTH),
    JobKind("create_table", Action.CREATE_TABLE, clean_up=_clean_up, authorize_with=_by_name, **_BOTH),
]
