from lancegate.services import spool
from lancegate.services.uploads import store
from lancegate.worker.duties import PeriodicTask

tasks = [
    PeriodicTask("expired uploads", 600, store.remove_expired),
    PeriodicTask("abandoned bodies", 3600, spool.remove_abandoned),
]
