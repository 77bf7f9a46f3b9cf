from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.services import spool
from lancegate.services.transfers import upload_store

tasks = [
    PeriodicTask("expired uploads", 600, upload_store.remove_expired),
    PeriodicTask("abandoned bodies", 3600, spool.remove_abandoned),
]
