"""The values of a statement's parameters, from JSON or from Arrow."""

from typing import Any

import pyarrow as pa

from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json

_ARROW_TYPES = {
    "string": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "vector": pa.list_(pa.float64()),
}
_ACCEPTED = {"string": (str,), "integer": (int,), "float": (int, float), "boolean": (bool,), "vector": (int, float)}
TYPES = tuple(_ARROW_TYPES)


def from_json(values: object) -> dict[str, pa.Array]:
    """A list gives the parameters by position, and an object by name."""
    if not isinstance(values, list | dict):
        raise InvalidInput("parameters must be a JSON list or object.")
    named = values if isinstance(values, dict) else {str(number): each for number, each in enumerate(values, 1)}
    return {name: _column(name, value) for name, value in named.items()}


def _column(name: str, value: Any) -> pa.Array:
    try:
        return pa.array([value], pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
    except (pa.ArrowException, OverflowError) as error:
        raise InvalidInput(f"The parameter ${name} has no SQL type: {error}.", field="parameters") from error


def from_stream(data: bytes) -> dict[str, pa.Array]:
    """The parameters in an untrusted Arrow IPC stream, which is validated first."""
    try:
        row = pa.ipc.open_stream(data).read_all()
        row.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(f"The parameters are not a valid Arrow stream: {error}", field="parameters") from error
    return from_arrow(row)


def from_arrow(row: pa.Table, *, several: bool = False) -> dict[str, pa.Array]:
    """Each column is known both by its position and by its name."""
    if row.num_columns and row.num_rows != 1 and not several:
        raise InvalidInput(f"Parameters come as one row, not {row.num_rows}.", field="parameters")
    columns = [column.combine_chunks() for column in row.columns]
    by_position = {str(number): column for number, column in enumerate(columns, 1)}
    return by_position | {
        name.removeprefix("$"): each for name, each in zip(row.column_names, columns, strict=True) if not name.isdigit()
    }


def typed(name: str, kind: str, value: Any) -> pa.Array:
    """A value of one of ``TYPES``. Text is taken for any type, as a form or a command line has nothing else."""
    try:
        if isinstance(value, str) and kind != "string":
            value = parse_json(value if kind != "vector" or value.lstrip().startswith("[") else f"[{value}]")
        items = value if kind == "vector" and isinstance(value, list) else [value]
        is_list_if_needed = kind != "vector" or (isinstance(value, list) and bool(value))
        if is_list_if_needed and all(type(item) in _ACCEPTED[kind] for item in items):
            return pa.array([value], _ARROW_TYPES[kind])
    except (InvalidInput, pa.ArrowException, OverflowError):
        pass
    raise InvalidInput(f"The parameter {name!r} must be of the type {kind}.", field=name)
