"""Jobs that are queued by the clock."""

import logging
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from django.utils import timezone

from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError
from lancegate.records.jobs import events, owners
from lancegate.records.jobs.models import Event, Schedule
from lancegate.services.automation import job_rules
from lancegate.services.automation.job_rules import JobOrder, RuleView

logger = logging.getLogger(__name__)

MAX_CRON_LENGTH = 200


def next_time(cron: str, time_zone: str, after: datetime) -> datetime:
    try:
        zone = ZoneInfo(time_zone)
    except (KeyError, ValueError, OSError):
        message = f"time_zone: {time_zone[:100]!r} is not an IANA time zone, such as Europe/Paris."
        raise InvalidInput(message, field="time_zone") from None
    if len(cron) > MAX_CRON_LENGTH:
        raise InvalidInput(f"cron: It may be at most {MAX_CRON_LENGTH} characters long.", field="cron")
    try:
        # In the hour that repeats when daylight saving ends, cron can give a time that has already passed.
        times = (time.astimezone(UTC) for time in CronSim(cron, after.astimezone(zone)))
        return next(time for time in times if time > after)
    except (CronSimError, ValueError) as error:
        raise InvalidInput(f"cron: {error}. For 03:30 each day, write 30 3 * * *.", field="cron") from error
    except StopIteration:
        raise InvalidInput("cron: That time never comes.", field="cron") from None


def create_schedule(
    caller: Caller, name: str, *, job: JobOrder, cron: str, time_zone: str = "UTC", enabled: bool = True
) -> RuleView[Schedule]:
    return _save(caller, Schedule(name=name, cron=cron, time_zone=time_zone, enabled=enabled), job)


def change_schedule(
    caller: Caller,
    name: str,
    *,
    job: JobOrder | None = None,
    cron: str | None = None,
    time_zone: str | None = None,
    enabled: bool | None = None,
) -> RuleView[Schedule]:
    schedule = job_rules.to_edit(caller, Schedule, name, "change")
    schedule.cron, schedule.time_zone = cron or schedule.cron, time_zone or schedule.time_zone
    schedule.enabled = schedule.enabled if enabled is None else enabled
    return _save(caller, schedule, job)


def _save(caller: Caller, schedule: Schedule, job: JobOrder | None) -> RuleView[Schedule]:
    upcoming = next_time(schedule.cron, schedule.time_zone, timezone.now())
    schedule.next_run_at = upcoming if schedule.enabled else None
    return job_rules.save(caller, schedule, job)


def fire_due() -> None:
    """Times that passed while the server was down give one run, not one each."""
    for schedule in list(Schedule.objects.filter(next_run_at__lte=timezone.now())):
        try:
            upcoming = next_time(schedule.cron, schedule.time_zone, timezone.now())
            # Compare-and-swap, so that only one of several schedulers fires it.
            if Schedule.objects.filter(pk=schedule.pk, next_run_at=schedule.next_run_at).update(next_run_at=upcoming):
                job_rules.fire(schedule)
        except LancegateError as error:
            logger.warning("The schedule %s queued no job: %s", schedule, error.message)
            about = {"job": None, "kind": schedule.kind, "state": "failed", "user": schedule.user}
            events.emit(
                Event.JOB_FAILED,
                owners.shown_ref(schedule),
                **about,
                error=error.message,
                schedule=schedule.name,
            )
