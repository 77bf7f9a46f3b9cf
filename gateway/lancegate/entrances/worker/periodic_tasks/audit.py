"""Seals the audit log, sends it on, and applies its retention."""

from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.records.audit import log, sealing
from lancegate.services.people import audit_forwarding

tasks = [
    PeriodicTask("audit seals", 30, sealing.seal_final_records),
    PeriodicTask("audit forwarding", 10, audit_forwarding.forward),
    PeriodicTask("audit retention", 3600, log.remove_expired),
]
