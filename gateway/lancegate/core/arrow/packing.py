"""Arrow data that is small enough to send or store in one piece."""

import base64

import pyarrow as pa


def as_stream(rows: pa.Table | pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return bytes(sink.getvalue())


def pack(values: pa.Array) -> str:
    """Encode an array as base64 Arrow IPC, so that JSON can carry its exact type and values."""
    return base64.b64encode(as_stream(pa.record_batch([values], ["values"]))).decode()


def unpack(text: str) -> pa.Array:
    return pa.ipc.open_stream(base64.b64decode(text)).read_next_batch()[0]
