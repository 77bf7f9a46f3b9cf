"""What is shown of jobs' partitions, to someone who may see the jobs' details.

Partitions tell how many rows and fragments a table has. So those of work under a row filter go to admins alone.
"""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import CharField, Count, F, Q, QuerySet, Value

from lancegate.records.jobs.models import Partition, State


@dataclass(frozen=True)
class PartitionCounts:
    total: int
    running: int
    succeeded: int


def _visible(job_numbers: Collection[int], is_admin: bool) -> QuerySet[Partition]:
    partitions = Partition.objects.filter(split__job__in=job_numbers)
    return partitions if is_admin else partitions.filter(split__is_filtered=False)


def count(job_numbers: Collection[int], is_admin: bool) -> dict[int, PartitionCounts]:
    counts = [Count("pk", filter=only) for only in (None, Q(state=State.RUNNING), Q(state=State.SUCCEEDED))]
    by_job = _visible(job_numbers, is_admin).values_list("split__job")
    found = by_job.annotate(total=counts[0], running=counts[1], succeeded=counts[2])
    return {number: PartitionCounts(*rest) for number, *rest in found}


def listing(job_number: int, is_admin: bool) -> QuerySet[Partition]:
    """The job's partitions. Each has a ``shown_worker``, which is None unless the viewer is an admin."""
    worker = F("worker") if is_admin else Value(None, CharField())
    return _visible([job_number], is_admin).defer("input", "output").annotate(shown_worker=worker).order_by("id")
