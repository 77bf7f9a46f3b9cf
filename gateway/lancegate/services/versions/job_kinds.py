"""Compares the rows of two versions, however many differ."""

from dataclasses import asdict
from typing import Any

from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.door.versions.diffs import Comparison, open_comparison
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options
from lancegate.services.automation.kinds import JobKind, read_options
from lancegate.services.versions import diffs


class DiffOptions(serializers.Serializer[Any]):
    from_version = serializers.IntegerField(min_value=0, required=False)
    from_branch = serializers.CharField(required=False)
    from_tag = serializers.CharField(required=False)
    to_version = serializers.IntegerField(min_value=0, required=False)
    to_branch = serializers.CharField(required=False)
    to_tag = serializers.CharField(required=False)
    key = serializers.ListField(child=serializers.CharField(trim_whitespace=False), required=False, max_length=32)


def _comparison(request: JobRequest, options: Options) -> Comparison:
    return open_comparison(request.caller, request.ref, *diffs.sides(options), options.get("key", ()))


def check(request: JobRequest) -> Options:
    """Both sides are pinned here, so that the job compares what its requester was looking at."""
    return diffs.pinned(_comparison(request, read_options(DiffOptions, request.options)).outline)


def run(job: JobRun) -> dict[str, Any]:
    comparison = _comparison(job, job.options)
    job.progress("comparing rows", 0.01)
    rows = comparison.rows_without_limit(lambda fraction: job.progress("comparing rows", 0.01 + 0.9 * fraction))
    return {"matched_by": comparison.outline.matched_by, **asdict(rows)}


kinds = [JobKind(diffs.KIND, Action.SELECT, check, run, repeatable=True)]
