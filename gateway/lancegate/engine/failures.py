"""Turns what Lance raises into errors that are fit to show."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.core.errors import ColumnNotFound, DiskFull, InvalidInput, LancegateError, TableUnreadable, Unavailable
from lancegate.core.redaction import without_store_replies

logger = logging.getLogger(__name__)

_RAISED_BY_LANCE = (OSError, ValueError, TypeError, RuntimeError, OverflowError, KeyError)
_SOURCE_LINE = re.compile(r",? (?:location: )?\S+\.rs:\d+:\d+")
_PREFIX = re.compile(
    r"(?:External error|Invalid user input|LanceError\(\w+\)|Schema error|Error during planning|Execution error"
    r"|Arrow error|Query Execution error|Internal error): "
)
_STATEMENT = re.compile(r"Error parsing statement: .*\(sql parser error: (.*)\)", re.DOTALL)
_PATH = re.compile(r"(?:\w+://)?/?(?:[^\s/,'\"]+/){2,}[^\s,'\"]*")
_NO_FIELD = re.compile(r"No field named (.+?)\.(?:\s|$)|Column (.+?) (?:not found|does not exist)")
# Some of DataFusion's complaints about an expression's types arrive as an internal error inside an IO error.
_STORAGE = re.compile(
    r"LanceError\(IO\)(?!: Internal error)|Not found: |[Cc]orrupt|Object at location|os error|Generic S3 error"
)
_TASK_PANICKED = re.compile(r"Task was aborted|producer terminated before end of stream")
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
_STORE_DOWN = re.compile(
    r"Generic S3 error.*(?:HTTP error|status code: (?:5|429)|timed out|error (?:sending|decoding|reading))", re.DOTALL
)


class EvaluationFailed(InvalidInput):
    """An expression failed on some row. The message may quote that row's values."""


def is_lance_failure(error: BaseException) -> bool:
    return is_panic(error) or isinstance(error, _RAISED_BY_LANCE)


def is_panic(error: BaseException) -> bool:
    """A Rust panic arrives as a ``BaseException`` with no importable class."""
    return type(error).__name__ == "PanicException"


def check_store(error: BaseException) -> None:
    """Raises if Lance failed because a store is down or a disk is full, which says nothing of the table. Either way,
    the error no longer quotes the store's reply."""
    if "<Error>" in str(error):
        error.args = (without_store_replies(str(error)),)
    if _STORE_DOWN.search(str(error)):
        logger.warning("Lance could not reach a store: %s", error)
        raise Unavailable("The catalog's store does not answer. Try again.") from error
    if _DISK_FULL.search(str(error)):
        logger.error("A disk is full: %s", error)
        raise DiskFull from error


def plain_message(error: BaseException) -> str:
    """Lance's own words, without source lines, storage paths or the list of the table's columns."""
    text = _PREFIX.sub("", _SOURCE_LINE.sub("", str(error)))
    text = _STATEMENT.sub(r"\1", text).split("Valid fields are")[0].split("This issue was likely caused")[0]
    if is_panic(error) or _TASK_PANICKED.search(text):
        text = f"Lance cannot handle this, and says: {text}"
    return _PATH.sub("…", text).strip()[:500].rstrip(".") + "."


@contextmanager
def translated(fault: type[LancegateError] = InvalidInput) -> Iterator[None]:
    """Blame ``fault`` for what Lance raises in the block, unless it is a missing column or broken storage."""
    try:
        yield
    except BaseException as error:
        if not is_lance_failure(error):
            raise
        check_store(error)
        if _STORAGE.search(str(error)):
            logger.warning("Lance could not use its storage: %s", error)
            raise TableUnreadable("The table's files cannot be read. The server's log has the details.") from error
        if missing := _NO_FIELD.search(str(error)):
            name = (missing[1] or missing[2]).strip('"')
            raise ColumnNotFound(f"There is no column {name!r}.") from error
        raise fault(plain_message(error)) from error
