"""Flight's actions: prepared statements, and the options of a session."""

from collections.abc import Callable

import pyarrow as pa

from lancegate.core.errors import Forbidden, InvalidInput, NotFound
from lancegate.core.names import NamespaceRef, join_name
from lancegate.entrances.flight import messages
from lancegate.entrances.flight.calls import Call
from lancegate.services.sql import sessions

_INVALID_NAME, _INVALID_VALUE = 1, 2
_CLOSED, _NOT_CANCELLABLE = 1, 3


def _prepare(call: Call, body: bytes) -> list[bytes]:
    """Create a prepared statement.

    JDBC treats a statement with no columns as an update, unless ``is_update`` says otherwise. ``is_update`` is never
    set to true, as ADBC would then no longer fetch a write's status.
    """
    sql = messages.parse(messages.Statement, messages.unpack(body)[1]).query
    columns, report = call.describe(sql)
    parameters = pa.schema((f"${name}", call.bindable(kind)) for name, kind in report.parameter_types.items())
    prepared = messages.prepared(
        sql,
        columns=columns.serialize().to_pybytes() if columns else None,
        parameter_types=parameters.serialize().to_pybytes(),
        is_update=False if report.gives_rows else None,
    )
    return [messages.pack("ActionCreatePreparedStatementResult", prepared)]


def _set_options(call: Call, body: bytes) -> list[bytes]:
    asked = {each.name: each.value.text for each in messages.parse(messages.SessionOptions, body).options}
    errors = dict.fromkeys(asked.keys() - {"catalog", "schema"}, _INVALID_NAME)
    now, session = call.place, call.open_session()
    catalog = asked.get("catalog", now.catalog) or call.given_place.catalog
    # JDBC sets its catalog again and again, and must not undo a USE of a schema.
    try:
        if catalog != now.catalog or "schema" in asked:
            wanted = NamespaceRef(catalog, (asked["schema"],) if asked.get("schema") else ())
            sessions.use(call.caller, sessions.own_name(call.caller, session), call.given_place, wanted)
    except (Forbidden, InvalidInput, NotFound):
        errors |= dict.fromkeys(asked.keys() - errors.keys(), _INVALID_VALUE)
    found = [{"name": name, "error": {"number": number}} for name, number in errors.items()]
    return [messages.OptionErrors(errors=found).SerializeToString()]


def _get_options(call: Call, body: bytes) -> list[bytes]:
    place = call.place
    options = {"catalog": place.catalog, "schema": join_name(place.path)}
    found = [{"name": name, "value": {"text": text}} for name, text in options.items()]
    return [messages.SessionOptions(options=found).SerializeToString()]


def _close_session(call: Call, body: bytes) -> list[bytes]:
    """Reset the session that the server opened. One that the client named may serve other connections, so it stays."""
    if call.headers.session is not None:
        sessions.reset(call.caller, sessions.own_name(call.caller, call.headers.session))
    return [messages.Number(number=_CLOSED).SerializeToString()]


ACTIONS: dict[str, Callable[[Call, bytes], list[bytes]]] = {
    "CreatePreparedStatement": _prepare,
    "ClosePreparedStatement": lambda call, body: [],
    "SetSessionOptions": _set_options,
    "GetSessionOptions": _get_options,
    "CloseSession": _close_session,
    # A statement runs inside the call that fetches its rows, and stops when that call is canceled.
    "CancelFlightInfo": lambda call, body: [messages.Number(number=_NOT_CANCELLABLE).SerializeToString()],
}
