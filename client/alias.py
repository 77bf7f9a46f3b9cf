"""Lancegate's Python client.

Installed as ``lancegate/client.py``, this module stands for the package whose files are in ``lancegate/_client/``.
Where the server is installed too, Python prefers the server's package ``lancegate/client/``.
"""

import os

__path__ = [os.path.join(os.path.dirname(__file__), "_client")]

from lancegate._client import *  # noqa: F403
from lancegate._client import __all__ as __all__
