"""Django's settings. What an operator can set comes from ``LANCEGATE_*`` variables, listed in docs/settings.md."""

from lancegate.site.settings.framework import *  # noqa: F403
from lancegate.site.settings.limits import *  # noqa: F403
from lancegate.site.settings.storage import *  # noqa: F403
