"""The columns and the parameters of a statement that is not run yet, as a driver asks for them when it prepares one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from lancegate.core.errors import InvalidInput
from lancegate.services.sql import parameter_types
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.parameter_types import Guess
from lancegate.services.sql.script import Script

MAX_POSITION = 2**16


def describe(context: Context, script: Script, rows_of: Callable[[Context], Rows] | None) -> Rows:
    """``rows_of`` is None for a statement that gives no rows of its own. The parameters go into the report."""
    context.report.gives_rows = rows_of is not None
    if set(script.parameters) <= context.request.parameters.keys():
        return Rows(rows_of(context).schema if rows_of else pa.schema([]), [])
    known, names, columns = parameter_types.guess(context, script), _in_order(script.parameters), pa.schema([])
    unknown = pa.string()
    # A wrong guess must not refuse a statement that its real values would make sound.
    for tried in (pa.string(), pa.int64(), pa.null()) if rows_of else ():
        values = {name: known.get(name, Guess(tried)).value for name in names}
        with suppress(InvalidInput):
            assert rows_of is not None
            columns = rows_of(replace(context, request=replace(context.request, parameters=values))).schema
            unknown = pa.int64() if tried == pa.int64() else unknown
            break
    context.report.parameter_types = {name: known.get(name, Guess(unknown)).type for name in names}
    return Rows(columns, [])


def _in_order(names: list[str]) -> list[str]:
    """The parameters in the order in which drivers bind them. ``$3`` alone still has two positions before it."""
    if not all(name.isdigit() and len(name) < 10 and 0 < int(name) <= MAX_POSITION for name in names):
        return names
    return list(dict.fromkeys([*map(str, range(1, max(map(int, names)) + 1)), *names]))
