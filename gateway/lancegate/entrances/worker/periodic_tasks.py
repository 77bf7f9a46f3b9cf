"""What the scheduler does at intervals."""

from collections.abc import Callable
from dataclasses import dataclass

from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore

from lancegate.door.automation import announcements
from lancegate.door.catalogs import locating, trash
from lancegate.door.derived import views
from lancegate.door.people import rule_findings
from lancegate.door.writes import idempotency, multipart
from lancegate.entrances.worker.sink_keeper import SinkProcess
from lancegate.records.audit import log, sealing
from lancegate.records.jobs import partitions, presence, states
from lancegate.services import spool
from lancegate.services.automation import job_attempts, outbox, schedules
from lancegate.services.derived import backfills, models, view_jobs
from lancegate.services.lsm import checkpoints
from lancegate.services.people import audit_forwarding
from lancegate.services.transfers import upload_store
from lancegate.services.upkeep import autopilot, checkups


@dataclass(frozen=True)
class PeriodicTask:
    """It must be safe to run on several machines at once."""

    name: str
    every_seconds: float
    run: Callable[[], object]
    on_stop: Callable[[], object] | None = None  # called when the scheduler is asked to end


_sinks = SinkProcess()

TASKS = [
    # Keeps jobs moving whatever becomes of a message or a worker, fires schedules, and sends webhooks.
    PeriodicTask("waiting jobs", 1, states.dispatch),
    PeriodicTask("lost jobs", 2, states.recover_lost),
    PeriodicTask("waiting partitions", 1, partitions.call_for_help),
    PeriodicTask("lost partitions", 2, partitions.recover_lost),
    PeriodicTask("cleaning up after jobs", 2, job_attempts.clean_up),
    PeriodicTask("job retention", 3600, job_attempts.remove_expired),
    PeriodicTask("schedules", 1, schedules.fire_due),
    PeriodicTask("outbound webhooks", 1, outbox.send_due),
    PeriodicTask("delivery retention", 3600, outbox.remove_expired),
    # Seals the audit log, sends it on, and applies its retention.
    PeriodicTask("audit seals", 30, sealing.seal_final_records),
    PeriodicTask("audit forwarding", 10, audit_forwarding.forward),
    PeriodicTask("audit retention", 3600, log.remove_expired),
    # Finds other programs' tables, and removes what has expired.
    PeriodicTask("discovery", settings.DISCOVERY_SECONDS, locating.sweep_all),
    PeriodicTask("expired sessions", 3600, SessionStore.clear_expired),
    PeriodicTask("departed machines", 3600, presence.forget_old),
    # Finishes moves to and from the trash, and deletes the dropped tables that have expired.
    PeriodicTask("trash", min(settings.DISCOVERY_SECONDS, 10), trash.tend),
    # Removes abandoned uploads and expired idempotency records, and sends the events of interrupted writes.
    PeriodicTask("abandoned uploads", min(settings.UPLOAD_EXPIRY_SECONDS, 600), multipart.remove_expired),
    PeriodicTask("replies kept for repeats", min(settings.REPLAY_SECONDS, 600), idempotency.remove_expired),
    PeriodicTask("events of interrupted changes", 5, announcements.recover_all),
    PeriodicTask("expired uploads", 600, upload_store.remove_expired),
    PeriodicTask("abandoned bodies", 3600, spool.remove_abandoned),
    # Starts checkpoints that are due, and deletes the generations and log entries that they have left behind.
    PeriodicTask("automatic checkpoints", 1, checkpoints.start_due),
    PeriodicTask("MemWAL collection", min(max(settings.LSM_GRACE_SECONDS / 2, 1), 60), checkpoints.collect_garbage),
    # Keeps each table's findings current, and acts on them where autopilot is on.
    PeriodicTask("health", settings.HEALTH_SECONDS, checkups.sweep),
    PeriodicTask("autopilot", min(settings.HEALTH_SECONDS, 5), autopilot.fly),
    # Tracks the columns that masks and row filters name, and finds the rules that match no table or column.
    PeriodicTask("rules", settings.HEALTH_SECONDS, rule_findings.sweep),
    # Fills the computed values that other programs leave stale, and notices an endpoint whose model has changed.
    PeriodicTask("stale rows", min(settings.HEALTH_SECONDS, 5), backfills.fill_stale_rows),
    PeriodicTask("model probes", 60, models.probe_endpoints),
    # Keeps materialized views fresh, and forgets the views that are gone for good.
    PeriodicTask("stale views", 2, view_jobs.refresh_stale),
    PeriodicTask("dropped views", 3600, views.remove_leftovers),
    # Runs Kafka sinks.
    PeriodicTask("sinks", 1, _sinks.tend, on_stop=_sinks.stop),
]
