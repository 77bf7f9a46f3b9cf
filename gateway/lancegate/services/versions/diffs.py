"""Names the two sides of a diff, and takes its rows from a job when there are too many for a request."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from lancegate.core.diffs import Outline, RowChanges
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.names import At
from lancegate.core.versions import MAIN
from lancegate.door.versions.diffs import Comparison
from lancegate.services.automation import jobs

KIND = "diff"


def sides(values: Mapping[str, Any]) -> tuple[At, At]:
    """The two sides, from ``from_version``, ``from_tag``, ``from_branch`` and ``to_…``. Each defaults to main."""
    before, after = (
        At(*(values.get(f"{side}_{part}") for part in ("version", "tag", "branch"))) for side in ("from", "to")
    )
    return before, after


def pinned(outline: Outline) -> dict[str, Any]:
    """The job options or query parameters that lead back to this very diff."""
    return {
        "from_branch": outline.before.branch or MAIN,
        "from_version": outline.before.version,
        "to_branch": outline.after.branch or MAIN,
        "to_version": outline.after.version,
        "key": list(outline.key),
    }


def job_for(comparison: Comparison, job_id: UUID) -> jobs.JobView:
    job = jobs.get(comparison.after.caller, job_id)
    if (job.kind, job.table, job.options) != (KIND, comparison.after.ref, pinned(comparison.outline)):
        raise InvalidInput(f"The job {job_id} is not a diff of these two versions that you may read.", field="job")
    return job


def row_changes(comparison: Comparison, job_id: UUID | None) -> RowChanges:
    """A job's result holds counts and row ids. Values are only ever read later, with the viewer's own rights."""
    if job_id is None:
        return comparison.rows()
    job = job_for(comparison, job_id)
    if not job.result:
        raise Conflict(f"The job {job_id} has no result: it is {job.state}.")
    samples = {kind: [(before, after) for before, after in pairs] for kind, pairs in job.result["samples"].items()}
    return RowChanges(job.result["added"], job.result["changed"], job.result["removed"], samples)
