"""Declares computed columns, and queues the jobs that fill them."""

from collections.abc import Sequence

from lancegate.core.arrow.columns import is_text, plain_type
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_column, quote_string
from lancegate.door.access.tables import OpenTable
from lancegate.door.derived import declaring
from lancegate.door.derived.declaring import NewColumn
from lancegate.services.automation import jobs
from lancegate.services.automation.job_runs import Options
from lancegate.services.automation.jobs import JobView
from lancegate.services.derived.backfills import BACKFILL, RECOMPUTE

NO_FUNCTIONS = (
    "This server runs no Python functions. Declare a computed column with SQL instead, which may call "
    "embed('model', text) and extract_text(blob): add_columns(computed={'name': 'expression'})."
)


def on_branch(table: OpenTable) -> Options:
    return {"branch": table.branch} if table.branch else {}


def add(table: OpenTable, wanted: Sequence[NewColumn]) -> tuple[int, JobView]:
    """Declare the columns; return the new version and the backfill job. ``table`` is from ``columns.open_to_alter``."""
    version = declaring.add(table, wanted)
    options = {"column": wanted[0].name} if len(wanted) == 1 else {}
    return version, jobs.submit(table.caller, BACKFILL, table.ref, options | on_branch(table))


def set_expression(table: OpenTable, name: str, expression: str) -> JobView:
    options = {"column": name, "expression": expression}
    return jobs.submit(table.caller, RECOMPUTE, table.ref, options | on_branch(table))


def embedding(model: str, column: str) -> str:
    return f"embed({quote_string(model)}, {quote_column(column)})"


def make_searchable(table: OpenTable, column: str, model: str, name: str) -> JobView:
    """Add a column with the model's vectors of a text column."""
    if not is_text(plain_type(table.field(column).type)):
        raise InvalidInput(f"The column {column!r} does not hold text.", field="column")
    return add(table, [NewColumn(name, embedding(model, column))])[1]
