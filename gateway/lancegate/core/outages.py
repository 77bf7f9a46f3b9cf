"""Tells failures of the database or a disk apart from bugs in the code."""

import errno
import logging

from django.db import DataError, InterfaceError, OperationalError

from lancegate.core.errors import DiskFull, InvalidInput, LancegateError, Unavailable

logger = logging.getLogger(__name__)


def known_cause(error: BaseException | None) -> LancegateError | None:
    """What to tell the caller, if the database or a full disk caused the error."""
    if isinstance(error, DataError):  # PostgreSQL refuses some values that SQLite would store
        logger.warning("The database refused a value: %s", str(error).partition("\n")[0])
        return InvalidInput("A value cannot be stored: it holds a NUL, or is too long or too large.")
    if isinstance(error, OperationalError | InterfaceError):
        logger.error("The database cannot be used: %s", error)
        return Unavailable("The server's database cannot be used at the moment.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        logger.error("A disk is full: %s", error)
        return DiskFull()
    return None
