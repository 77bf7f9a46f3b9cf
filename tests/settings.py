"""Settings for the tests that run in this process. Those that need a server start a real one."""

import atexit
import os
import shutil
import tempfile

os.environ["LANCEGATE_HOME"] = tempfile.mkdtemp(prefix="lancegate-test-")
atexit.register(shutil.rmtree, os.environ["LANCEGATE_HOME"], ignore_errors=True)

from lancegate.site.settings import *  # noqa: E402, F403
