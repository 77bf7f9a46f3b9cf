"""Puts the id of the request in hand on every log line, and keeps a store's keys off it."""

import logging
import sys
import traceback
from contextvars import ContextVar
from typing import Any

from lancegate.core.redaction import without_store_replies

current_request: ContextVar[str] = ContextVar("current_request", default="-")


class RequestIdFilter(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        record.request_id = current_request.get()
        return True


class StoreReplyFilter(logging.Filter):
    """Redacts store replies from Lance errors that reach the log without passing through the engine's translation."""

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if record.exc_info:
            text += "\n" + logging.Formatter().formatException(record.exc_info)
        elif record.exc_text:
            text += "\n" + record.exc_text
        if (clean := without_store_replies(text)) != text:
            record.msg, record.args, record.exc_info, record.exc_text = clean, None, None, None
        return True


def keep_tracebacks_to_the_log() -> None:
    """PyArrow sends a Flight client the traceback of any error in GetSchema or midway through a stream.

    So Python is told to format none, and each log record formats its own.
    """
    make_record = logging.getLogRecordFactory()

    def with_traceback(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if record.exc_info:
            record.exc_text = "".join(traceback.format_exception(*record.exc_info, limit=1000)).rstrip()
            record.exc_info = None
        return record

    logging.setLogRecordFactory(with_traceback)
    sys.tracebacklimit = 0
