"""Python's values as the server takes them."""

import base64
import uuid
from collections.abc import Mapping, Sequence
from datetime import date
from datetime import time as time_of_day
from decimal import Decimal
from typing import Any

import pyarrow as pa

Parameters = Sequence[Any] | Mapping[str, Any] | None


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def key_text(value: object) -> str | None:
    value = plain(value)
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def plain(value: Any) -> Any:
    """Convert the value to types that JSON can hold."""
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, date | time_of_day):
        return value.isoformat()
    if isinstance(value, Decimal | uuid.UUID):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's arrays and numbers


def encoded(parameters: Parameters) -> dict[str, str]:
    """Encode the parameters as one row of Arrow, which unlike JSON carries bytes, times, decimals and NaN."""
    if not parameters:
        return {}
    named = parameters if isinstance(parameters, Mapping) else {str(n): each for n, each in enumerate(parameters, 1)}
    row = pa.table(
        {
            name: pa.array([value], pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
            for name, value in named.items()
        }
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, row.schema) as writer:
        writer.write_table(row)
    return {"arrow_parameters": base64.b64encode(sink.getvalue()).decode()}
