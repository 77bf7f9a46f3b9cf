"""Who makes a Flight call, what its headers ask for, and how its errors are told."""

import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa
from django.db import connection
from pyarrow import flight

from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError
from lancegate.core.names import DEFAULT_CATALOG, DEFAULT_NAMESPACE, NamespaceRef
from lancegate.core.outages import known_cause
from lancegate.core.packing import pack
from lancegate.entrances.flight.headers import HEADERS
from lancegate.records.audit import usage
from lancegate.records.catalog import registry
from lancegate.records.iam.credentials import Credentials, presented_key
from lancegate.services.people import sign_in
from lancegate.services.sql import running
from lancegate.services.sql.messages import Mode, Report, Request
from lancegate.services.writes import repeated_requests

logger = logging.getLogger(__name__)

WAY_IN = "flight"
SESSION_HEADER = "x-lancegate-session"

# LanceDB's optimize, compact_async and cleanup_async send these, and follow the job by themselves.
_NOT_AWAITED_BY_LANCEDB = ("OPTIMIZE REWRITE DATA", "VACUUM")
_STATUSES = {
    401: flight.FlightUnauthenticatedError,
    403: flight.FlightUnauthorizedError,
    429: flight.FlightUnavailableError,
    500: flight.FlightInternalError,
    503: flight.FlightUnavailableError,
}


@dataclass(frozen=True)
class Call:
    caller: Caller
    headers: Mapping[str, str]
    context: flight.ServerCallContext
    _runs: Iterator[int] = field(default_factory=itertools.count)  # one call may run a statement for many rows

    def run(self, sql: str, parameters: Mapping[str, pa.Array] | None = None, mode: Mode = Mode.RUN) -> running.Result:
        named = self.headers.get("namespace-path", "")
        # LanceDB sends "public" for a database's root.
        is_root = not named or (named == DEFAULT_NAMESPACE and "lancedb-sql-protocol" in self.headers)
        path = () if is_root else tuple(named.split("$"))
        place = registry.with_default(NamespaceRef(self.headers.get("database") or DEFAULT_CATALOG, path))
        caller, session = self.caller, self.headers.get(SESSION_HEADER)
        if request_id := self.headers.get("x-request-id"):
            values = {name: pack(value) for name, value in (parameters or {}).items()}
            caller = repeated_requests.identified(
                caller, request_id, next(self._runs), sql, values, session, str(place)
            )
        request = Request(caller, sql, parameters or {}, session, place, mode)
        return running.run(request, has_left=self.context.is_cancelled, wait=self._waits_for)

    def _waits_for(self, report: Report) -> bool:
        return not ("lancedb-sql-protocol" in self.headers and report.operation in _NOT_AWAITED_BY_LANCEDB)


@contextmanager
def answering(context: flight.ServerCallContext) -> Iterator[Call]:
    """No other class of error may leave a call: PyArrow would send the client its traceback."""
    started, user, status = time.perf_counter(), "", 200
    try:
        headers = context.get_middleware(HEADERS)
        key = presented_key(headers.values.get("x-api-key"), headers.values.get("authorization")) or headers.password
        address = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        caller = sign_in.authenticate(Credentials(key), WAY_IN, address)
        user = caller.user
        yield Call(caller, headers.values, context)
    except flight.FlightError:
        status = 400
        raise
    except Exception as error:
        if (cause := error if isinstance(error, LancegateError) else known_cause(error)) is None:
            logger.exception("A Flight call failed")
            cause = LancegateError("The call failed unexpectedly. The server's log has the details.")
        status = cause.status
        raise _STATUSES.get(status, flight.FlightServerError)(cause.message) from None
    finally:
        usage.note(WAY_IN, user, status, time.perf_counter() - started)
        connection.close()  # gRPC's threads keep no Python state from one call to the next
