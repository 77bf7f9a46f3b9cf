"""LanceDB's names for a job's states, and its result with the keys that LanceDB's typed results need."""

from typing import Any

from lancegate.services.automation.jobs import JobView
from lancegate.services.upkeep.job_kinds import retention_of

# For each of our states, its name in a listing and in a description.
STATES = {
    "queued": ("in_progress", "IN_PROGRESS"),
    "running": ("in_progress", "IN_PROGRESS"),
    "succeeded": ("succeeded", "DONE"),
    "failed": ("failed", "FAILED"),
    "canceled": ("canceled", "CANCELLED"),
}
_DAY = 86_400


def client_result(job: JobView) -> dict[str, Any]:
    """A successful job's result. What the caller may not see is left out, or zero where the client requires it."""
    result, options = job.result or {}, job.options or {}
    if job.kind == "optimize":
        rewritten = result.get("rows_rewritten", 0)
        whole = {"partial_commit": False, "rows_succeeded": rewritten, "rows_failed": 0, "completion_percentage": 100.0}
        return whole | result
    if job.kind == "backfill":
        counts = dict.fromkeys(("rows_assigned", "rows_failed", "rows_remaining", "source_version"), 0)
        return counts | result | {"published_version": result.get("version")}
    if job.kind == "vacuum":
        days = retention_of(options).older_than_days
        return {
            "format_version": 1,
            "min_age_seconds": round(days * _DAY),
            "statistics_complete": bool(result),
            "old_versions": result.get("versions_removed"),
        } | result
    return result
