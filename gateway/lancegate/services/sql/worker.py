"""The loop of a SQL process: one statement at a time, with its rows written to a file that the entrance lends."""

import logging
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import IO

import pyarrow as pa
from django.db import DatabaseError, close_old_connections

from lancegate.core.errors import LancegateError, Unavailable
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
        with open(recv_handle(entrance), "wb") as file:
            outcome = _attempt(request, file, entrance)
        entrance.send(outcome)
        close_old_connections()


def _attempt(request: Request, file: IO[bytes], entrance: Connection) -> Report | LancegateError:
    def begin_commit() -> None:
        entrance.send(Signal.COMMITTING)
        entrance.recv()  # the entrance may have chosen to stop this process just before

    context = Context(request, begin_commit)
    try:
        rows = statements.execute(context)
        context.report.rows = Rows(rows.schema, _at_most(rows, context)).write_to(file)
    except LancegateError as error:
        return error
    except DatabaseError as error:
        logger.error("The database cannot be used: %s", error)
        return Unavailable("The server's database cannot be used at the moment.")
    except Exception:
        logger.exception("A SQL statement failed")
        return LancegateError("The statement failed unexpectedly. The server's log has the details.")
    return context.report


def _at_most(rows: Rows, context: Context) -> Iterator[pa.RecordBatch]:
    room = context.request.max_rows
    for batch in rows.batches:
        if room is not None and batch.num_rows > room:
            context.report.is_cut_short = True
            yield batch[:room]
            return
        room = None if room is None else room - batch.num_rows
        yield batch
