"""The loop of a SQL process: one statement at a time, with its rows written to a file that the entrance lends."""

import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import IO

import pyarrow as pa
from django.db import close_old_connections

from lancegate.core.errors import LancegateError
from lancegate.core.outages import known_cause
from lancegate.records.audit import log
from lancegate.services.sql import statements
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.messages import Report, Request, Signal

logger = logging.getLogger(__name__)

# sqlglot takes some thirty frames for each level of brackets.
RECURSION_LIMIT = 20_000


def serve(entrance: Connection) -> None:
    """Returns once the entrance has hung up."""
    sys.setrecursionlimit(RECURSION_LIMIT)
    entrance.send(Signal.READY)
    while True:
        try:
            request = entrance.recv()
        except EOFError:
            return
        file = open(recv_handle(entrance), "wb")  # noqa: SIM115
        outcome = _attempt(request, file, entrance)
        with suppress(OSError):  # a complete result is already flushed, so this fails only after a full disk
            file.close()
        entrance.send(outcome)
        close_old_connections()


def _attempt(request: Request, file: IO[bytes], entrance: Connection) -> Report | LancegateError:
    def begin_commit() -> None:
        entrance.send(Signal.COMMITTING)
        entrance.recv()  # wait for the go-ahead, as the entrance may have just decided to kill this process
        context.report.has_written = True

    context = Context(request, begin_commit)
    try:
        with log.attempting():
            rows = statements.execute(context)
            context.report.rows = Rows(rows.schema, _at_most(rows, context)).write_to(file)
        context.report.restricted = sorted({str(each.ref) for each in context.opened.values() if each.is_restricted})
    except LancegateError as error:
        return error.plain()
    except Exception as error:
        if cause := known_cause(error):
            return cause
        logger.exception("A SQL statement failed")
        return LancegateError("The statement failed unexpectedly. The server's log has the details.")
    return context.report


def _at_most(rows: Rows, context: Context) -> Iterator[pa.RecordBatch]:
    max_rows, max_bytes = context.request.max_rows, context.request.max_bytes
    count = size = 0
    for batch in rows.batches:
        kept = batch if max_rows is None else batch[: max_rows - count]
        while max_bytes is not None and size + kept.nbytes > max_bytes and len(kept) > (count == 0):
            kept = kept[: len(kept) // 2]
        yield kept
        if len(kept) < len(batch):
            context.report.is_cut_short = True
            return
        count, size = count + len(kept), size + kept.nbytes
