"""An Arrow array as text, for JSON that must give back its exact type and values."""

import base64

import pyarrow as pa


def pack(values: pa.Array) -> str:
    sink, batch = pa.BufferOutputStream(), pa.record_batch([values], ["values"])
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return base64.b64encode(sink.getvalue()).decode()


def unpack(text: str) -> pa.Array:
    return pa.ipc.open_stream(base64.b64decode(text)).read_next_batch()[0]
