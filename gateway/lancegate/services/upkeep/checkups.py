"""Measures tables and stores their findings: one when it is looked at, and all of them in a sweep."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db import IntegrityError
from django.db.models import QuerySet
from django.utils import timezone

from lancegate.core.errors import LancegateError, TableNotFound
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import clones
from lancegate.door.derived import declaring, freshness
from lancegate.door.upkeep import health
from lancegate.door.upkeep.health import Measures
from lancegate.records.catalog.models import Table
from lancegate.records.jobs.models import Job
from lancegate.records.upkeep.models import Health
from lancegate.services.upkeep import findings, policies
from lancegate.services.upkeep.findings import Finding
from lancegate.services.upkeep.policies import Policies, Policy

logger = logging.getLogger(__name__)

# Measure at least this often, since dropping a clone frees versions without changing the source table.
LONGEST_UNSEEN = timedelta(days=1)
RETRY_UNREADABLE = timedelta(minutes=10)
REST_FACTOR = 20  # measuring one table takes at most 1/REST_FACTOR of the sweeper's time


@dataclass(frozen=True)
class Checkup:
    measures: Measures
    findings: list[Finding]
    policy: Policy


def check_up(table: OpenTable) -> Checkup:
    """The health of the version in hand, measured now."""
    policy = policies.of_table(table)
    measures = health.measure(table, policy.target_rows_per_fragment, policy.retention)
    found = findings.of_table(table.caller, table.ref, findings.judge(measures, policy), policy, table.branch)
    return Checkup(measures, [*findings.failures(table.caller, table.id), *found], policy)


def sweep() -> int:
    """Measure the tables that changed or whose results expired, and count them. Any other costs four ``stat`` calls."""
    known = {row[0]: row[1:] for row in Health.objects.values_list("table_id", "mark", "rests_until", "expires_at")}
    stored, now, measured = Policies(), timezone.now(), 0
    for record in _maintainable():
        mark, rests_until, expires_at = known.get(record.id, ("", now, now))
        if now >= rests_until and (now >= expires_at or not mark or mark != health.change_mark(record)):
            _measure(record, stored.of(record.id, record.catalog.name))
            measured += 1
    return measured


def measure_again(table_id: UUID) -> None:
    """Measure a table after upkeep, so that the findings which that fixed go at once, and not at the next sweep."""
    for record in _maintainable().filter(id=table_id):
        _measure(record, policies.in_force(record.id, record.catalog.name))


def after_job(job: Job) -> None:
    """The ``clean_up`` of a maintenance job."""
    if job.table_id and job.started_at and not job.options.get("dry_run"):
        measure_again(job.table_id)


def _maintainable() -> QuerySet[Table]:
    return Table.objects.filter(state=Table.State.PRESENT, catalog__read_only=False).select_related("catalog")


def _measure(record: Table, policy: Policy) -> None:
    # The table's state is noted first, so that a commit during the measuring makes the result out of date.
    started, mark = timezone.now(), health.change_mark(record)
    version: int | None = None
    repeats = None
    expires_at: datetime = started + RETRY_UNREADABLE
    try:
        clones.learn(record)  # record its sources now, so that a drop or a vacuum has few manifests left to read
        table = health.open_unattended(record.ref)
        declaring.note_models(table, table.stored_schema)
        freshness.forget_old_states(table)
        measures = health.measure(table, policy.target_rows_per_fragment, policy.retention)
    except TableNotFound:
        return
    except LancegateError as error:
        found = {findings.UNREADABLE: error.message}
    except Exception:
        logger.exception("Cannot measure %s", record)
        found = {findings.UNREADABLE: "The table could not be measured. The server's log has the details."}
    else:
        found, version, repeats = findings.judge(measures, policy), measures.version, measures.repeats
        expires_at = min(filter(None, [measures.ages_at, started + LONGEST_UNSEEN]))
    if policies.in_force(record.id, record.catalog.name) != policy:
        return
    values = {"mark": mark, "version": version, "findings": found or None, "repeats": repeats, "expires_at": expires_at}
    times = {"measured_at": started, "rests_until": started + (timezone.now() - started) * REST_FACTOR}
    with suppress(IntegrityError):  # the table has just been dropped
        Health.objects.update_or_create(table_id=record.id, defaults=values | times)
