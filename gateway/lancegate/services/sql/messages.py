"""What an entrance and a SQL process say to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from uuid import UUID

import pyarrow as pa

from lancegate.core.caller import Caller
from lancegate.core.names import DEFAULT_CATALOG, DEFAULT_NAMESPACE, NamespaceRef

DEFAULT_PLACE = NamespaceRef(DEFAULT_CATALOG, (DEFAULT_NAMESPACE,))

# The columns of the one row that a statement with no result of its own gives.
STATUS = pa.schema(
    [
        ("status", pa.string()),
        ("operation", pa.string()),
        ("name", pa.string()),
        ("branch", pa.string()),
        ("version", pa.int64()),
        ("rows_affected", pa.int64()),
    ]
)


class Mode(Enum):
    RUN = auto()
    QUERY = auto()  # as RUN, but anything other than a SELECT is refused
    SCHEMA = auto()  # give the columns and the parameters' types; a write is not run, and has no columns
    CHECK = auto()  # parse a SELECT, and tell its tables and parameters


@dataclass(frozen=True)
class Request:
    caller: Caller
    sql: str
    # Keyed by name, or by "1", "2"… for positional parameters. Each array has one value for each of ``runs``.
    parameters: Mapping[str, pa.Array] = field(default_factory=dict)
    session: str | None = None
    namespace: NamespaceRef = DEFAULT_PLACE  # where short names are looked up
    mode: Mode = Mode.RUN
    max_rows: int | None = None
    max_bytes: int | None = None  # truncates the result as ``max_rows`` does, but always keeps the first row
    links_blobs: bool = False  # a blob column that is only listed, not computed with, gives links
    runs: int = 1  # a write may run for several rows of parameters, in one commit
    given_namespace: NamespaceRef | None = None  # what the client sent, before any USE took its place


@dataclass
class Report:
    """What a statement leaves besides its rows."""

    rows: int = 0
    is_cut_short: bool = False  # by ``max_rows`` or ``max_bytes``
    operation: str = "SELECT"
    has_written: bool = False
    job_id: UUID | None = None
    is_copy: bool = False  # its job is an INSERT or a CREATE TABLE AS, and stands for the statement itself
    restricted: list[str] = field(default_factory=list)  # the tables that were read under a row filter or a mask
    tables: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    # Only for ``Mode.SCHEMA``. The types are in positional order, and set only if some parameter has no value.
    gives_rows: bool = False
    parameter_types: dict[str, pa.DataType] = field(default_factory=dict)


class Signal(Enum):
    READY = auto()
    COMMITTING = auto()  # from here the statement is left to finish, so that its outcome is known
