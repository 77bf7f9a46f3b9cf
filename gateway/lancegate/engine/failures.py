"""Turns what Lance raises into errors that are safe to show."""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from lancegate.core.errors import ColumnNotFound, DiskFull, InvalidInput, LancegateError, TableUnreadable, Unavailable
from lancegate.core.redaction import without_store_replies
from lancegate.core.wording import reworded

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
    r"LanceError\(IO\)(?!: (?:Internal error|(?:[\w ]+ error: )*$))"
    r"|Not found: |[Cc]orrupt|Object at location|os error|Generic S3 error"
)
_TASK_PANICKED = re.compile(r"Task was aborted|producer terminated before end of stream")
_DISK_FULL = re.compile(r"(?:No space left on device|Disk quota exceeded) \(os error \d+\)")
_STORE_DOWN = re.compile(
    r"Generic S3 error.*(?:HTTP error|status code: (?:5|429)|timed out|error (?:sending|decoding|reading))", re.DOTALL
)
# Lance's errors are only text, which may quote cells, literals and column names. These patterns start such a quote.
_EVALUATION = (
    r"(?:Cast|Parser|Compute|Invalid argument|(?<!Query )Execution|Json|Csv) error: |Arithmetic overflow: "
    r"|Error applying filter expression|Error parsing statement|['\"`]"
)
_VALUES = re.compile(_EVALUATION)
_INPUT = re.compile(
    rf"{_EVALUATION}|Schema error: |Error during planning: |Error resolving filter"
    r"|Invalid user input: (?!Invalid user input: |LanceError\(|External error: )"
)
# What follows one of these is the store's own message, in which paths may be quoted.
_FROM_STORE = re.compile(r"Generic (?:S3|LocalFileSystem|N/A) error")


class EvaluationFailed(InvalidInput):
    """An expression failed on some row. The message may quote that row's values."""


def is_lance_failure(error: BaseException) -> bool:
    return is_panic(error) or isinstance(error, _RAISED_BY_LANCE)


def is_panic(error: BaseException) -> bool:
    """A Rust panic arrives as a ``BaseException`` with no importable class."""
    return type(error).__name__ == "PanicException"


def own_words(error: BaseException) -> str:
    """The start of a message, up to where it may quote users' text. Only this may decide what kind of failure it is."""
    text = str(error)
    quoting = _INPUT.search(text)
    if quoting is None or _FROM_STORE.search(text, 0, quoting.start()):
        return text
    return text[: quoting.start()]


def check_store(error: BaseException) -> None:
    """Raises if Lance failed because a store is down or a disk is full, which says nothing of the table. Either way,
    the error no longer quotes the store's reply."""
    if "<Error>" in str(error):
        error.args = (without_store_replies(str(error)),)
    if _STORE_DOWN.search(own_words(error)):
        logger.warning("Lance could not reach a store: %s", error)
        raise Unavailable("The catalog's store does not answer. Try again.") from error
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _DISK_FULL.search(own_words(error)):
        logger.error("A disk is full: %s", error)
        raise DiskFull from error


def raise_unless_table_fault(error: BaseException) -> None:
    """Returns only if Lance failed over the table or the request, and not over the store, the disk or a bug of ours."""
    if not is_lance_failure(error):
        raise error
    check_store(error)


def plain_message(error: BaseException) -> str:
    """What Lance says, reworded, and without source lines, storage paths or the list of the table's columns."""
    text = _PREFIX.sub("", _SOURCE_LINE.sub("", str(error)))
    text = _STATEMENT.sub(r"\1", text).split("Valid fields are")[0].split("This issue was likely caused")[0]
    text = reworded(text.strip())
    if is_panic(error) or _TASK_PANICKED.search(text):
        text = f"Lance cannot handle this, and says: {text}"
    text = _PATH.sub("…", text).strip()[:500].rstrip(".")
    return text if text.endswith("?") else f"{text}."


@contextmanager
def translated(fault: type[LancegateError] = InvalidInput) -> Iterator[None]:
    """Blame ``fault`` for what Lance raises in the block, unless it is a missing column or broken storage."""
    try:
        yield
    except BaseException as error:
        raise_unless_table_fault(error)
        if _STORAGE.search(own_words(error)):
            logger.warning("Lance could not use its storage: %s", error)
            raise TableUnreadable("The table's files cannot be read. The server's log has the details.") from error
        if (missing := _NO_FIELD.search(str(error))) and not _VALUES.search(str(error), 0, missing.start()):
            name = (missing[1] or missing[2]).strip('"')
            raise ColumnNotFound(f"There is no column {name!r}.") from error
        raise fault(plain_message(error)) from error


@contextmanager
def noting(failures: list[BaseException]) -> Iterator[None]:
    """Keep the error of code that Lance or DataFusion calls, as they keep only its text."""
    try:
        yield
    except Exception as error:
        failures.append(error)
        raise
