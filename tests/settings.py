"""Settings for the tests that run in this process. Those that need a server start a real one."""

import atexit
import os
import shutil
import tempfile

os.environ["LANCEGATE_HOME"] = tempfile.mkdtemp(prefix="lancegate-test-")
atexit.register(shutil.rmtree, os.environ["LANCEGATE_HOME"], ignore_errors=True)

from lancegate.site.settings import *  # noqa: E402, F403

# In memory, SQLite refuses a second thread at once, where on disk it lets it wait. The audit log has one of its own.
DATABASES["default"]["TEST"] = {"NAME": f"{os.environ['LANCEGATE_HOME']}/test.sqlite3"}  # noqa: F405
