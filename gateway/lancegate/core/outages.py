"""Tells the server's own troubles, which pass, from faults in a request or in the code."""

import errno
import logging

from django.db import InterfaceError, OperationalError

from lancegate.core.errors import DiskFull, Unavailable

logger = logging.getLogger(__name__)


def outage_behind(error: BaseException | None) -> Unavailable | None:
    """What to tell the caller, if a database that is away or a full disk caused the error."""
    if isinstance(error, OperationalError | InterfaceError):
        logger.error("The database cannot be used: %s", error)
        return Unavailable("The server's database cannot be used at the moment.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        logger.error("A disk is full: %s", error)
        return DiskFull()
    return None
