from lancegate.services import spool
from lancegate.services.uploads import store
from lancegate.worker.duties import Duty

duties = [Duty("expired uploads", 600, store.remove_expired), Duty("abandoned bodies", 3600, spool.remove_abandoned)]
