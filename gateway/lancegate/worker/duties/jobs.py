"""Keeps jobs moving whatever becomes of a message or a worker, fires schedules, and sends webhooks."""

from lancegate.jobs import shares, states
from lancegate.services import job_attempts, outbox, schedules
from lancegate.worker.duties import Duty

duties = [
    Duty("waiting jobs", 1, states.dispatch),
    Duty("lost jobs", 2, states.recover_lost),
    Duty("waiting shares", 1, shares.call_for_help),
    Duty("lost shares", 2, shares.recover_lost),
    Duty("cleaning up after jobs", 2, job_attempts.clean_up),
    Duty("job retention", 3600, job_attempts.remove_expired),
    Duty("schedules", 1, schedules.fire_due),
    Duty("outbound webhooks", 1, outbox.send_due),
    Duty("delivery retention", 3600, outbox.remove_expired),
]
