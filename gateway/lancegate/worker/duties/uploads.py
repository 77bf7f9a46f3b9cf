from lancegate.services import spool
from lancegate.services.transfers import upload_store
from lancegate.worker.duties import PeriodicTask

tasks = [
    PeriodicTask("expired uploads", 600, upload_store.remove_expired),
    PeriodicTask("abandoned bodies", 3600, spool.remove_abandoned),
]
