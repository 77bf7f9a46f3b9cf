"""Bytes served and denials over time, and what each user has asked of the server."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Sum
from django.db.models.functions import TruncHour
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.door.access import decisions
from lancegate.records.audit import log, usage
from lancegate.records.audit.models import AuditEvent, Outcome, Traffic, Usage


@dataclass(frozen=True)
class Period:
    start: datetime
    bytes_served: int
    denials: int


@dataclass(frozen=True)
class UserUsage:
    user: str
    requests: int
    seconds: float
    size: int
    refused: int


def by_user(caller: Caller, *, hours: int, limit: int) -> list[UserUsage]:
    """The users whose requests took the most time in the last ``hours`` hours, counting the current one."""
    decisions.require_to_look(caller, Action.READ_AUDIT, "usage")
    usage.flush()
    rows = Usage.objects.filter(hour__gt=timezone.now() - timedelta(hours=hours)).values_list("user")
    totals = rows.annotate(Sum("requests"), Sum("seconds"), Sum("size"), Sum("refused"))
    return sorted((UserUsage(*row) for row in totals), key=lambda each: -each.seconds)[:limit]


def recent(caller: Caller, *, periods: int, hours_each: int) -> list[Period]:
    """Bytes served and denials in each period, oldest first. The last period ends with the current hour."""
    decisions.require_to_look(caller, Action.READ_AUDIT, "activity")
    log.flush()
    usage.flush()
    step = timedelta(hours=hours_each)
    first = timezone.now().replace(minute=0, second=0, microsecond=0) + timedelta(hours=1) - periods * step
    denied = AuditEvent.objects.filter(outcome=Outcome.DENIED, time__gte=first).annotate(hour=TruncHour("time"))
    sizes: Counter[int] = Counter()
    denials: Counter[int] = Counter()
    for hour, size in Traffic.objects.filter(hour__gte=first).values_list("hour", "size"):
        sizes[(hour - first) // step] += size
    for row in denied.values("hour").annotate(total=Sum("count")):
        denials[(row["hour"] - first) // step] += row["total"]
    return [Period(first + number * step, sizes[number], denials[number]) for number in range(periods)]
