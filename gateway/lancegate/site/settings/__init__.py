"""Django's settings. What an operator can set comes from ``LANCEGATE_*`` variables, as docs/running.md tells."""

from lancegate.site.settings.catalogs import *  # noqa: F403
from lancegate.site.settings.framework import *  # noqa: F403
from lancegate.site.settings.jobs import *  # noqa: F403
from lancegate.site.settings.limits import *  # noqa: F403
from lancegate.site.settings.lsm import *  # noqa: F403
from lancegate.site.settings.protocol import *  # noqa: F403
from lancegate.site.settings.s3 import *  # noqa: F403
from lancegate.site.settings.single_sign_on import *  # noqa: F403
from lancegate.site.settings.sinks import *  # noqa: F403
from lancegate.site.settings.sql import *  # noqa: F403
from lancegate.site.settings.storage import *  # noqa: F403
from lancegate.site.settings.transfers import *  # noqa: F403
from lancegate.site.settings.upkeep import *  # noqa: F403
from lancegate.site.settings.versions import *  # noqa: F403
from lancegate.site.settings.writes import *  # noqa: F403
