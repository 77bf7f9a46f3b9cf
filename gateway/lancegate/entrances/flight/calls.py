"""Who makes a Flight call, what its headers ask for, and how its errors are told."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
from django.db import connection
from pyarrow import flight

from lancegate.core.arrow.columns import changed_inside
from lancegate.core.arrow.packing import pack
from lancegate.core.caller import Caller
from lancegate.core.errors import LancegateError
from lancegate.core.names import DEFAULT_CATALOG, DEFAULT_NAMESPACE, NamespaceRef
from lancegate.core.outages import known_cause
from lancegate.entrances.flight.headers import HEADERS, Headers
from lancegate.records.audit import usage
from lancegate.records.catalog import registry
from lancegate.records.iam.credentials import Credentials, presented_key
from lancegate.services.people import sign_in
from lancegate.services.sql import running, sessions
from lancegate.services.sql.messages import Mode, Report, Request
from lancegate.services.writes import repeated_requests

logger = logging.getLogger(__name__)

WAY_IN = "flight"
SESSION_HEADER = "x-lancegate-session"

# LanceDB's optimize, compact_async, cleanup_async and prewarm_data send these, and follow the job by themselves.
_NOT_AWAITED_BY_LANCEDB = ("OPTIMIZE REWRITE DATA", "VACUUM", "PREWARM")
_NEED_A_SESSION = ("USE", "SET", "RESET", "UNSET", "RESET ALL")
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
    headers: Headers
    context: flight.ServerCallContext

    @property
    def session(self) -> str | None:
        return self.headers.values.get(SESSION_HEADER, self.headers.session)

    def open_session(self) -> str:
        """The call's session, or a new one that the client is asked to name from its next call on."""
        if (session := self.session) is None:
            for name, value in self.headers.opening(session := uuid.uuid4().hex).items():
                self.context.add_header(name, value)
        return session

    @property
    def given_place(self) -> NamespaceRef:
        values = self.headers.values
        named = values.get("namespace-path", "")
        # LanceDB sends "public" for a database's root.
        is_root = not named or (named == DEFAULT_NAMESPACE and "lancedb-sql-protocol" in values)
        path = () if is_root else tuple(named.split("$"))
        return registry.with_default(NamespaceRef(values.get("database") or DEFAULT_CATALOG, path))

    @property
    def place(self) -> NamespaceRef:
        return sessions.place_of(self.caller, self.session, self.given_place)

    def has_left(self) -> bool:
        return bool(self.context.is_cancelled())

    def identified(self, request: Callable[[], list[object]]) -> Caller:
        """The caller, tagged with any ``x-request-id`` to detect retries. ``request`` gives the call's other keys."""
        if not (request_id := self.headers.values.get("x-request-id")):
            return self.caller
        return repeated_requests.identified(self.caller, request_id, *request(), self.session, str(self.given_place))

    def run(
        self, sql: str, parameters: Mapping[str, pa.Array] | None = None, mode: Mode = Mode.RUN, runs: int = 1
    ) -> running.Result:
        values = parameters or {}
        caller = self.identified(lambda: [sql, {name: pack(each) for name, each in values.items()}])
        request = Request(caller, sql, values, self.session, self.given_place, mode, runs=runs)
        return running.run(request, has_left=self.has_left, wait=self._waits_for)

    def describe(self, sql: str, parameters: Mapping[str, pa.Array] | None = None) -> tuple[pa.Schema, Report]:
        """The statement's columns and report.

        One that needs a session opens it now, so a client that keeps none fails early.
        """
        result = self.run(sql, parameters, Mode.SCHEMA)
        if result.report.operation in _NEED_A_SESSION:
            self.open_session()
        return self.readable(result.table().schema), result.report

    def readable(self, schema: pa.Schema) -> pa.Schema:
        """Adapt a result schema for JDBC, which would show a dictionary's keys as values, and fails on float16."""

        def plain(field: pa.Field) -> pa.Field:
            kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            if pa.types.is_fixed_size_list(kind):
                kind = pa.list_(plain(kind.value_field), kind.list_size)
            return changed_inside(field.with_type(pa.float32() if kind == pa.float16() else kind), plain)

        return pa.schema(map(plain, schema), schema.metadata) if self._is_java else schema

    def bindable(self, kind: pa.DataType) -> pa.DataType:
        """The parameter type to declare to the client.

        JDBC binds a time as milliseconds and a date as days, whatever the unit, and truncates an integer to fit.
        """
        if not self._is_java:
            return kind
        if pa.types.is_timestamp(kind):
            return pa.timestamp("ms", kind.tz)
        if pa.types.is_time(kind) or pa.types.is_date(kind):
            return pa.time32("ms") if pa.types.is_time(kind) else pa.date32()
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.list_(self.bindable(kind.value_type))
        return pa.int64() if pa.types.is_integer(kind) else kind

    @property
    def _is_java(self) -> bool:
        agent = self.headers.values.get("user-agent", "")
        return "JDBC" in agent or "grpc-java" in agent

    def _waits_for(self, report: Report) -> bool:
        return not ("lancedb-sql-protocol" in self.headers.values and report.operation in _NOT_AWAITED_BY_LANCEDB)


@contextmanager
def answering(context: flight.ServerCallContext) -> Iterator[Call]:
    """Authenticate a call, and turn its errors into Flight errors. For any other, PyArrow would send the traceback."""
    started, user, status = time.perf_counter(), "", 200
    try:
        headers = context.get_middleware(HEADERS)
        key = presented_key(headers.values.get("x-api-key"), headers.values.get("authorization")) or headers.password
        address = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        caller = sign_in.authenticate(Credentials(key), WAY_IN, address)
        user = caller.user
        yield Call(caller, headers, context)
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
