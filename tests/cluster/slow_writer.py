"""A process of the server that waits, holding a table's write lock, until it is told to go on."""

import os
import sys

import django
import pyarrow as pa

os.environ["DJANGO_SETTINGS_MODULE"] = "lancegate.site.settings"
django.setup()

from lancegate.core.actions import Action  # noqa: E402
from lancegate.core.caller import Caller  # noqa: E402
from lancegate.core.errors import Unavailable  # noqa: E402
from lancegate.core.names import TableRef  # noqa: E402
from lancegate.core.processes import locks  # noqa: E402
from lancegate.door.access import commits, tables  # noqa: E402
from lancegate.door.writes import row_writes  # noqa: E402

table = tables.open_table(Caller("admin", "test"), TableRef.parse(sys.argv[1]), Action.INSERT)
try:
    with commits.write_lock(table, commits.Change.ROWS) as current:
        print(locks._advisory_locks()._database.connection.info.backend_pid, flush=True)  # noqa: SLF001
        input()
        row_writes._insert(current, pa.table({"id": [1]}).to_reader(), False)  # noqa: SLF001
except Unavailable:
    print("refused")
row_writes.insert(table, pa.table({"id": [2]}).to_reader())
print("committed")
