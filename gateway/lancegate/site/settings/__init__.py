"""Django's settings. An operator sets ``LANCEGATE_*`` variables, which docs/reference/settings.md lists."""

from lancegate.site.settings.audit import *  # noqa: F403
from lancegate.site.settings.catalogs import *  # noqa: F403
from lancegate.site.settings.derived import *  # noqa: F403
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
