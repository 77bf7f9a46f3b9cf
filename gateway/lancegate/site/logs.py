"""Puts the id of the request in hand on every log line, and keeps a store's keys off it."""

import logging
from contextvars import ContextVar

from lancegate.core.redaction import without_store_replies

current_request: ContextVar[str] = ContextVar("current_request", default="-")


class RequestIdFilter(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        record.request_id = current_request.get()
        return True


class StoreReplyFilter(logging.Filter):
    """For the errors of Lance's that reach the log without having passed through the engine's translation."""

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if record.exc_info:
            text += "\n" + logging.Formatter().formatException(record.exc_info)
        if (clean := without_store_replies(text)) != text:
            record.msg, record.args, record.exc_info, record.exc_text = clean, None, None, None
        return True
