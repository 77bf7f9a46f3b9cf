"""Keeps jobs moving whatever becomes of a message or a worker, fires schedules, and sends webhooks."""

from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.records.jobs import partitions, states
from lancegate.services.automation import job_attempts, outbox, schedules

tasks = [
    PeriodicTask("waiting jobs", 1, states.dispatch),
    PeriodicTask("lost jobs", 2, states.recover_lost),
    PeriodicTask("waiting partitions", 1, partitions.call_for_help),
    PeriodicTask("lost partitions", 2, partitions.recover_lost),
    PeriodicTask("cleaning up after jobs", 2, job_attempts.clean_up),
    PeriodicTask("job retention", 3600, job_attempts.remove_expired),
    PeriodicTask("schedules", 1, schedules.fire_due),
    PeriodicTask("outbound webhooks", 1, outbox.send_due),
    PeriodicTask("delivery retention", 3600, outbox.remove_expired),
]
