"""The rows that a client sends: parameters, which are held in memory, and a bulk ingest, which is spooled."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa
from django.conf import settings

from lancegate.core.arrow import ipc
from lancegate.core.errors import InvalidInput, TooLarge, Unsupported
from lancegate.core.names import NamespaceRef
from lancegate.entrances.flight import messages
from lancegate.entrances.flight.calls import Call
from lancegate.records.audit import log
from lancegate.records.catalog import registry
from lancegate.services import spool
from lancegate.services.sql import ingest, pool, sessions

# Keyed by what to do if the table is missing (1 create, 2 fail), and if it exists (1 fail, 2 append, 3 replace).
_MODES = {
    (1, 1): ingest.Mode.CREATE,
    (2, 2): ingest.Mode.APPEND,
    (1, 2): ingest.Mode.CREATE_APPEND,
    (1, 3): ingest.Mode.REPLACE,
}


def _batches(call: Call, reader: Any, setting: str) -> Iterator[pa.RecordBatch]:
    size, limit = 0, getattr(settings, setting)
    try:
        for batch in (chunk.data for chunk in reader if chunk.data is not None):
            batch.validate(full=True)
            if (size := size + batch.nbytes) > limit:
                raise TooLarge(f"The rows that were sent are over {limit} bytes (LANCEGATE_{setting}).")
            yield batch
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(f"The rows that were sent are not valid Arrow data: {str(error)[:200]}") from error
    if call.has_left():  # to the reader, a disconnect looks like the end of the rows
        raise InvalidInput("The client left before it had sent all its rows. Nothing was written.")


def parameters(call: Call, reader: Any) -> pa.Table:
    batches = list(_batches(call, reader, "MAX_JSON_BYTES"))
    return pa.Table.from_batches(batches) if batches and batches[0].num_columns else pa.table({})


def ingested(call: Call, command: bytes, reader: Any) -> int:
    """Writes the rows in one commit, once all have come, and tells how many they were."""
    asked = messages.parse(messages.Ingest, command)
    if asked.temporary or asked.options:
        raise Unsupported("An ingest takes no options, and cannot go to a temporary table.")
    if (mode := _MODES.get((asked.modes.if_missing, asked.modes.if_there))) is None:
        raise Unsupported("The mode of an ingest must be create, append, create_append or replace.")
    place = call.place
    if asked.catalog and asked.catalog != place.catalog:
        place = registry.with_default(NamespaceRef(asked.catalog))
    ref = sessions.table_named(call.caller, place, (asked.schema, asked.table) if asked.schema else (asked.table,))
    with pool.shared().place_to_ingest(call.caller.user, call.has_left), spool.new_file() as file:
        _spool(call, reader, file)
        caller = call.identified(lambda: [str(ref), mode, hashlib.file_digest(file, "sha256").hexdigest()])  # type: ignore[call-overload]
        with log.attempting():
            return ingest.ingest(caller, ref, partial(ipc.read_stream, file), mode, session=call.session).rows


def _spool(call: Call, reader: Any, file: IO[bytes]) -> None:
    try:
        schema = reader.schema
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput("The ingest came with no columns.") from error
    with pa.ipc.new_stream(file, schema) as writer:
        for batch in _batches(call, reader, "MAX_UPLOAD_BYTES"):
            writer.write_batch(batch)
    file.seek(0)
