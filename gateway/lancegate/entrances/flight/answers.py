"""Answers Flight calls. Nothing is kept between them: a ticket or a handle holds its whole statement.

So a ticket grants nothing, and each call is decided on the credentials that come with it.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from django.conf import settings
from pyarrow import flight

from lancegate.core.errors import InvalidInput, TooLarge, Unsupported
from lancegate.core.packing import as_stream
from lancegate.entrances.flight import messages, metadata
from lancegate.entrances.flight.calls import Call, answering
from lancegate.services.sql import parameters, running
from lancegate.services.sql.messages import Mode

# gRPC clients refuse a message over 4 MiB unless told otherwise.
MESSAGE_BYTES = 2 * 2**20

_QUERIES = ("CommandStatementQuery", "CommandPreparedStatementQuery")
_UPDATES = ("CommandStatementUpdate", "CommandPreparedStatementUpdate")


def get_flight_info(context: Any, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
    with answering(context) as call:
        endpoint = flight.FlightEndpoint(descriptor.command or b"", [])
        return flight.FlightInfo(_schema(call, descriptor.command or b""), descriptor, [endpoint], -1, -1)


def get_schema(context: Any, descriptor: flight.FlightDescriptor) -> flight.SchemaResult:
    with answering(context) as call:
        return flight.SchemaResult(_schema(call, descriptor.command or b"") or pa.schema([]))


def do_get(context: Any, ticket: flight.Ticket) -> flight.RecordBatchStream:
    with answering(context) as call:
        name, command = messages.unpack(ticket.ticket)
        if name in metadata.COMMANDS:
            return flight.RecordBatchStream(metadata.COMMANDS[name](call.caller, command))
        return flight.RecordBatchStream(_in_messages(call.run(*_statement(name, command, _QUERIES))))


def do_exchange(context: Any, descriptor: flight.FlightDescriptor, reader: Any, writer: Any) -> None:
    """LanceDB's query with parameters."""
    with answering(context) as call:
        sql, _ = _statement(*messages.unpack(descriptor.command or b""), _QUERIES)
        rows = _in_messages(call.run(sql, parameters.from_arrow(_uploaded(reader))))
        writer.begin(rows.schema)
        for batch in rows:
            writer.write_batch(batch)


def do_put(context: Any, descriptor: flight.FlightDescriptor, reader: Any, writer: Any) -> None:
    """Binds a prepared query's parameters, or runs an update once for each row of them."""
    with answering(context) as call:
        name, command = messages.unpack(descriptor.command or b"")
        sql, _ = _statement(name, command, (*_UPDATES, "CommandPreparedStatementQuery"))
        rows = _uploaded(reader)
        if name in _UPDATES:
            each_row = [rows[number : number + 1] for number in range(len(rows))] or [rows]
            count = sum(_affected(call.run(sql, parameters.from_arrow(row))) for row in each_row)
            reply = messages.UpdateResult(record_count=count).SerializeToString()
        else:
            parameters.from_arrow(rows)
            reply = messages.prepared(sql, as_stream(rows))
        writer.write(pa.py_buffer(reply))


def do_action(context: Any, action: flight.Action) -> list[bytes]:
    with answering(context):
        if action.type == "CreatePreparedStatement":
            sql = messages.parse(messages.Statement, messages.unpack(action.body.to_pybytes())[1]).query
            return [messages.pack("ActionCreatePreparedStatementResult", messages.prepared(sql))]
        if action.type == "ClosePreparedStatement":
            return []
    raise NotImplementedError(f"Lancegate has no action {action.type[:100]!r}.")


def _statement(name: str, command: bytes, accepted: tuple[str, ...]) -> tuple[str, dict[str, pa.Array]]:
    if name not in accepted:
        raise Unsupported(f"Lancegate does not take {name[:100]} here.")
    if "Prepared" not in name:
        return messages.parse(messages.Statement, command).query, {}
    handle = messages.parse(messages.Handle, messages.parse(messages.Prepared, command).handle)
    return handle.query, parameters.from_stream(handle.parameters) if handle.parameters else {}


def _schema(call: Call, data: bytes) -> pa.Schema | None:
    """None for a statement that is not a query, whose columns are known only once it has run."""
    name, command = messages.unpack(data)
    if name in metadata.COMMANDS:
        return metadata.COMMANDS[name](call.caller, command).schema
    return call.run(*_statement(name, command, _QUERIES), Mode.SCHEMA).table().schema or None


def _uploaded(reader: Any) -> pa.Table:
    batches, size = [], 0
    for chunk in reader:
        if chunk.data is not None:
            if (size := size + chunk.data.nbytes) > settings.MAX_JSON_BYTES:
                raise TooLarge(f"The parameters are over {settings.MAX_JSON_BYTES} bytes (LANCEGATE_MAX_JSON_BYTES).")
            try:
                chunk.data.validate(full=True)
            except pa.ArrowException as error:
                raise InvalidInput(f"The parameters are not valid Arrow data: {error}") from error
            batches.append(chunk.data)
    return pa.Table.from_batches(batches) if batches and batches[0].num_columns else pa.table({})


def _affected(result: running.Result) -> int:
    with result.file:
        if result.report.operation == "SELECT":
            return 0
        status = result.table()
    return int(pc.sum(status["rows_affected"]).as_py() or 0) if "rows_affected" in status.column_names else 0


def _in_messages(result: running.Result) -> pa.RecordBatchReader:
    def halved(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if batch.nbytes <= MESSAGE_BYTES or len(batch) == 1:
            yield batch
        else:
            yield from halved(batch[: len(batch) // 2])
            yield from halved(batch[len(batch) // 2 :])

    reader = result.reader()
    return pa.RecordBatchReader.from_batches(reader.schema, (piece for batch in reader for piece in halved(batch)))
