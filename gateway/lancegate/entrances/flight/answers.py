"""Answers Flight calls. Nothing is kept between them: a ticket or a handle holds its whole statement.

So a ticket grants nothing, and each call is decided on the credentials that come with it.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import flight

from lancegate.core.arrow.packing import as_stream
from lancegate.core.errors import Unsupported
from lancegate.entrances.flight import actions, messages, metadata, uploads
from lancegate.entrances.flight.calls import Call
from lancegate.services.sql import parameters, running

# gRPC clients refuse a message over 4 MiB unless told otherwise.
MESSAGE_BYTES = 2 * 2**20

_QUERIES = ("CommandStatementQuery", "CommandPreparedStatementQuery")
_UPDATES = ("CommandStatementUpdate", "CommandPreparedStatementUpdate")


def get_flight_info(call: Call, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
    endpoint = flight.FlightEndpoint(descriptor.command or b"", [])
    return flight.FlightInfo(_schema(call, descriptor.command or b""), descriptor, [endpoint], -1, -1)


def get_schema(call: Call, descriptor: flight.FlightDescriptor) -> flight.SchemaResult:
    return flight.SchemaResult(_schema(call, descriptor.command or b"") or pa.schema([]))


def do_get(call: Call, ticket: flight.Ticket) -> flight.RecordBatchStream:
    name, command = messages.unpack(ticket.ticket)
    if name in metadata.COMMANDS:
        return flight.RecordBatchStream(_cut(metadata.COMMANDS[name](call, command).to_reader()))
    return flight.RecordBatchStream(_in_messages(call, call.run(*_statement(name, command, _QUERIES))))


def do_exchange(call: Call, descriptor: flight.FlightDescriptor, reader: Any, writer: Any) -> None:
    """LanceDB's query with parameters."""
    sql, _ = _statement(*messages.unpack(descriptor.command or b""), _QUERIES)
    rows = _in_messages(call, call.run(sql, parameters.from_arrow(uploads.parameters(call, reader))))
    writer.begin(rows.schema)
    for batch in rows:
        writer.write_batch(batch)


def do_put(call: Call, descriptor: flight.FlightDescriptor, reader: Any, writer: Any) -> None:
    """Ingest rows, bind a prepared query's parameters, or run an update for every row of parameters in one commit."""
    name, command = messages.unpack(descriptor.command or b"")
    if name == "CommandStatementIngest":
        reply = _counted(uploads.ingested(call, command, reader))
    else:
        sql, _ = _statement(name, command, (*_UPDATES, "CommandPreparedStatementQuery"))
        rows = uploads.parameters(call, reader)
        values = parameters.from_arrow(rows, several=name in _UPDATES)
        runs = len(rows) if values else 1
        if name in _UPDATES:
            reply = _counted(runs and _affected(call.run(sql, values, runs=runs)))
        else:
            reply = messages.prepared(sql, as_stream(rows))
    writer.write(pa.py_buffer(reply))


def do_action(call: Call, action: flight.Action) -> list[bytes]:
    if action.type in ("BeginTransaction", "EndTransaction", "BeginSavepoint", "EndSavepoint"):
        raise Unsupported("Lancegate has no transactions: each statement is one commit. Turn autocommit on.")
    if (act := actions.ACTIONS.get(action.type)) is None:
        raise Unsupported(f"Lancegate has no action {action.type[:100]!r}.")
    return act(call, action.body.to_pybytes())


def list_actions(call: Call) -> list[tuple[str, str]]:
    return [(name, "") for name in actions.ACTIONS]


def list_flights(call: Call, criteria: bytes) -> list[flight.FlightInfo]:
    """Always empty, since the only streams are the results of statements."""
    return []


def _counted(rows: int) -> bytes:
    return bytes(messages.UpdateResult(record_count=rows).SerializeToString())


def _statement(name: str, command: bytes, accepted: tuple[str, ...]) -> tuple[str, dict[str, pa.Array]]:
    if name not in accepted:
        raise Unsupported(f"Lancegate does not take {name[:100]} here.")
    if "Prepared" not in name:
        return messages.parse(messages.Statement, command).query, {}
    handle = messages.parse(messages.Handle, messages.parse(messages.Prepared, command).handle)
    return handle.query, parameters.from_stream(handle.parameters) if handle.parameters else {}


def _schema(call: Call, data: bytes) -> pa.Schema | None:
    """The command's result schema, or None for a write, whose columns are known only once it has run."""
    name, command = messages.unpack(data)
    if name in metadata.COMMANDS:
        return metadata.COMMANDS[name](call, command).schema
    return call.describe(*_statement(name, command, _QUERIES))[0] or None


def _affected(result: running.Result) -> int:
    with result.file:
        if result.report.operation == "SELECT":
            return 0
        status = result.table()
    return int(pc.sum(status["rows_affected"]).as_py() or 0) if "rows_affected" in status.column_names else 0


def _in_messages(call: Call, result: running.Result) -> pa.RecordBatchReader:
    reader = result.reader()
    schema = call.readable(reader.schema)
    return _cut(reader if schema == reader.schema else reader.cast(schema))


def _cut(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    def halved(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if batch.nbytes <= MESSAGE_BYTES or len(batch) == 1:
            yield batch
        else:
            yield from halved(batch[: len(batch) // 2])
            yield from halved(batch[len(batch) // 2 :])

    return pa.RecordBatchReader.from_batches(reader.schema, (piece for batch in reader for piece in halved(batch)))
