"""Prometheus metrics. They come from the database, so any web process gives the figures of the whole server."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import accumulate
from typing import Any

from django.db.models import Count, Min, Sum
from django.utils import timezone
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.audit import usage
from lancegate.records.audit.models import AuditEvent, RouteTiming, Traffic
from lancegate.records.catalog.models import Table
from lancegate.records.jobs import presence
from lancegate.records.jobs.models import Delivery, Job, State

RECENT = timedelta(minutes=5)


def exposition(caller: Caller) -> bytes:
    decisions.require_to_look(caller, Action.READ_AUDIT, "metrics")
    usage.flush()
    registry = CollectorRegistry()
    registry.register(_Server())
    return generate_latest(registry)


def _gauge(name: str, meaning: str, labels: list[str], rows: Iterable[Sequence[Any]]) -> Metric:
    family = GaugeMetricFamily(f"lancegate_{name}", meaning, labels=labels)
    for *values, amount in rows:
        family.add_metric(values, amount)
    return family


def _requests() -> Iterator[Metric]:
    buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(usage.BUCKETS) + 1))
    seconds: defaultdict[str, float] = defaultdict(float)
    failed: Counter[tuple[str, str]] = Counter()
    for row in RouteTiming.objects.order_by("route", "status"):
        buckets[row.route][row.bucket] += row.requests
        seconds[row.route] += row.seconds
        if row.status >= 400:
            failed[row.route, str(row.status)] += row.requests

    meaning = "Time from a request's arrival to the end of its reply."
    times = HistogramMetricFamily("lancegate_request_seconds", meaning, labels=["route"])
    bounds = [*(str(float(bound)) for bound in usage.BUCKETS), "+Inf"]
    for route, counts in buckets.items():
        times.add_metric([route], list(zip(bounds, accumulate(counts), strict=True)), seconds[route])
    yield times

    meaning = "Replies with a status of 400 or more."
    errors = CounterMetricFamily("lancegate_request_errors", meaning, labels=["route", "status"])
    for labels, count in failed.items():
        errors.add_metric(labels, count)
    yield errors


class _Server(Collector):
    def collect(self) -> Iterator[Metric]:
        now = timezone.now()
        served = Traffic.objects.aggregate(total=Sum("size", default=0))["total"]
        yield CounterMetricFamily("lancegate_blob_bytes", "Bytes of blobs served.", served)
        yield from _requests()

        decided = AuditEvent.objects.filter(time__gte=now - RECENT).values_list("way_in", "outcome")
        meaning = "Decisions on record from the last five minutes."
        yield _gauge("recent_decisions", meaning, ["way_in", "outcome"], decided.annotate(Sum("count")))

        jobs = Job.objects.values_list("kind", "state").annotate(Count("pk"))
        yield _gauge("jobs", "Jobs on record.", ["kind", "state"], jobs)
        oldest = Job.objects.filter(state=State.QUEUED, due_at__lte=now).aggregate(due=Min("due_at"))["due"] or now
        yield _gauge(
            "job_wait_seconds", "How long the oldest due job has waited.", [], [[(now - oldest).total_seconds()]]
        )

        deliveries = Delivery.objects.values_list("state").annotate(Count("pk"))
        yield _gauge("webhook_deliveries", "Deliveries on record.", ["state"], deliveries)
        tables = Table.objects.filter(state=Table.State.PRESENT).values_list("catalog__name").annotate(Count("pk"))
        yield _gauge("tables", "Tables in each catalog.", ["catalog"], tables)
        present = presence.present().values_list("role").annotate(Count("pk"))
        yield _gauge("machines_ready", "Machines on which each kind of process is ready.", ["role"], present)
