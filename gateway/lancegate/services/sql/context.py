"""What a statement works with while it runs."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import IO, Any
from uuid import UUID

import pyarrow as pa
from django.conf import settings
from sqlglot.tokens import TokenType

from lancegate.core.caller import Caller
from lancegate.core.errors import Changed, InvalidInput, TooLarge
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.guards import State
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.core.versions import MAIN
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation import job_targets
from lancegate.door.sql import table_sources
from lancegate.door.sql.memory_sources import Pending
from lancegate.door.writes.committing import Written
from lancegate.records.lineage import origins
from lancegate.records.lineage.models import Origin
from lancegate.records.sql.models import Staging
from lancegate.services.sql import sessions
from lancegate.services.sql.messages import STATUS, Report, Request
from lancegate.services.sql.script import Cursor, Script, Tokens

SMALL_BYTES = 2**20
RESERVED_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Rows:
    """A stream of batches. It is not a PyArrow reader, through which an error would lose its class."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]

    @classmethod
    def of(cls, schema: pa.Schema, rows: Iterable[Iterable[Any]]) -> "Rows":
        records = [dict(zip(schema.names, row, strict=True)) for row in rows]
        return cls(schema, pa.Table.from_pylist(records, schema).to_batches())

    def for_disk(self) -> Iterator[pa.RecordBatch]:
        """The batches, until they pass the limit on a result or would fill the disk, which also holds the database."""
        size, limit = 0, settings.SQL_RESULT_BYTES
        for batch in self.batches:
            if (size := size + batch.nbytes) > limit:
                raise TooLarge(f"The result is over {limit} bytes (LANCEGATE_SQL_RESULT_BYTES).")
            if size > SMALL_BYTES and shutil.disk_usage(settings.SPOOL).free < batch.nbytes + RESERVED_BYTES:
                raise TooLarge("The server has no room on its disk for this statement's rows.")
            yield batch

    def write_to(self, file: IO[bytes]) -> int:
        """Store them as an Arrow stream, and return how many there are."""
        count = 0
        with pa.ipc.new_stream(file, self.schema) as writer:
            for batch in self.for_disk():
                writer.write_batch(batch)
                count += batch.num_rows
        file.flush()
        return count

    @contextmanager
    def stored(self) -> Iterator[tuple[pa.RecordBatchReader, int]]:
        """Spool and count all rows first, so that a query that fails or is stopped has written nothing to any table."""
        with tempfile.TemporaryFile(dir=settings.SPOOL) as file:
            count = self.write_to(file)
            file.seek(0)
            yield pa.ipc.open_stream(file), count


@dataclass
class Context:
    request: Request
    begin_commit: Callable[[], None]  # call it before any change: from then on the statement is not stopped
    report: Report = field(default_factory=Report)
    # Open tables, cached by name and point in history, so that two mentions of a table see the same version.
    opened: dict[tuple[TableRef, str], OpenTable] = field(default_factory=dict)
    pinned: OpenTable | None = None  # in a partition of a copy: what its source's name means, at any point in history
    # The value of each TIMESTAMP AS OF expression, cached by its text and ``run``.
    moments: dict[tuple[str, int], datetime] = field(default_factory=dict)
    run: int = 0  # which row of the parameters is in use
    pending: Pending | None = None  # the uncommitted changes from earlier rows of the parameters

    @property
    def caller(self) -> Caller:
        return self.request.caller

    @cached_property
    def staging_branch(self) -> str | None:
        session = self.request.session
        branch = None if session is None else Staging.branch_of(self.caller.user, session)
        if not self.caller.expects.admits(State("staging", branch or MAIN)):
            raise Changed(
                f"Writes now go to {f'the branch {branch}' if branch else MAIN}, so the statement was not run."
            )
        return branch

    def begin_unstaged_commit(self, cursor: Cursor) -> None:
        """Begin the commit of a fully parsed statement that cannot be staged. Refused if the session is staging."""
        cursor.end()
        self.refuse_while_staging()
        self.begin_commit()

    def queued(self, job_id: UUID, *, is_copy: bool = False) -> Rows:
        """The answer of a statement whose work a job does."""
        self.report.job_id, self.report.is_copy = job_id, is_copy
        return Rows.of(pa.schema([("job_id", pa.string())]), [[str(job_id)]])

    def refuse_while_staging(self) -> None:
        if self.staging_branch is not None:
            raise InvalidInput(
                f"This session stages its writes on the branch {self.staging_branch!r}, and this "
                f"{self.report.operation} cannot go to a branch. Run RESET lance.wap.branch first."
            )

    def table_ref(self, parts: tuple[str, ...]) -> TableRef:
        return sessions.table_named(self.caller, self.request.namespace, parts)

    def read_table(self, cursor: Cursor) -> TableRef:
        return self.table_ref(cursor.dotted_name("a table's name"))

    def namespace_ref(self, parts: tuple[str, ...], *, is_catalog: bool = False) -> NamespaceRef:
        """``is_catalog`` says that a single name is a catalog's, and not that of a schema in the present one."""
        first, *rest = parts if is_catalog or len(parts) > 1 else (self.request.namespace.catalog, *parts)
        return NamespaceRef(first, tuple(rest))

    def read_namespace(self, cursor: Cursor) -> NamespaceRef:
        return self.namespace_ref(cursor.dotted_name("a schema's name"))

    def parameter(self, name: str) -> pa.Scalar:
        if name not in self.request.parameters:
            raise InvalidInput(f"No value was given for the parameter ${name}.", field="parameters")
        return self.request.parameters[name][self.run]

    def read_constant(self, cursor: Cursor, what: str = "a value") -> Any:
        """A string, number, boolean, null, parameter or list of these."""
        if token := cursor.take(TokenType.STRING):
            return token.text
        if token := cursor.take(TokenType.PLACEHOLDER):
            return self.parameter(token.text).as_py()
        if word := cursor.accept_any("TRUE", "FALSE", "NULL"):
            return {"TRUE": True, "FALSE": False}.get(word)
        for *opening, closing in (("[", "]"), ("ARRAY", "[", "]"), ("MAKE_ARRAY", "(", ")"), ("ARRAY", "(", ")")):
            if cursor.accept(*opening):
                items = [] if cursor.sees(closing) else cursor.separated(lambda: self.read_constant(cursor))
                cursor.expect(closing)
                return items
        start = cursor.position
        text = (cursor.accept_any("-", "+") or "") + (cursor.accept_any(".") or "")
        if token := cursor.take(TokenType.NUMBER):
            for number in (int, float):
                try:
                    return number(text + token.text)
                except ValueError:
                    continue
        cursor.position = start
        cursor.fail(what)

    def read_label(self, cursor: Cursor, what: str) -> str:
        """The name of a tag or a branch: bare, in quotes of either kind, or a parameter."""
        token = cursor.next
        if token is not None and token.token_type in (TokenType.STRING, TokenType.PLACEHOLDER):
            return str(self.read_constant(cursor))
        return cursor.name(what)

    def read_options(self, cursor: Cursor) -> dict[str, Any]:
        """An optional ``WITH (name = value, …)``."""
        return self.read_pairs(cursor) if cursor.accept("WITH") else {}

    def read_pairs(self, cursor: Cursor) -> dict[str, Any]:
        def option() -> tuple[str, Any]:
            name = self.read_label(cursor, "an option's name").lower()
            cursor.expect("=")
            return name, self.read_constant(cursor)

        pairs = cursor.bracketed(option)
        if len(dict(pairs)) < len(pairs):
            raise InvalidInput("An option is given twice.")
        return dict(pairs)

    def status(
        self, name: object, *, branch: str | None = None, version: int | None = None, rows: int | None = None
    ) -> Rows:
        """The one row that a statement with no result of its own gives."""
        return Rows.of(STATUS, [("ok", self.report.operation, str(name), branch, version, rows)])

    def wrote(self, ref: TableRef, branch: str | None, written: Written) -> Rows:
        """The status of a write. It also records which tables the statement read, as the origins of the new rows."""
        sources = {each.id for each in self.opened.values() if each.ref != ref}
        if sources and (written.inserted or written.updated) and (table_id := job_targets.find(ref)):
            origins.note(table_id, sources, Origin.Kind.QUERY)
        rows = written.inserted + written.updated + written.deleted
        return self.status(ref, branch=branch, version=written.version, rows=rows)

    def lance_text(self, tokens: Tokens, script: Script) -> str:
        """An expression for Lance to evaluate, which quotes names with backticks and takes no parameters."""
        pieces, position = [], tokens[0].start
        for token in tokens:
            text: str | None = script.text[token.start : token.end + 1]
            if token.token_type is TokenType.IDENTIFIER:
                text = quote_column(token.text)
            elif token.token_type is TokenType.PLACEHOLDER:
                value = self.parameter(token.text)
                text = table_sources.literal_text(value) if value.is_valid else "NULL"
            if text is None:
                raise InvalidInput(f"A parameter of the type of ${token.text} cannot be used here.")
            pieces += [
                " " * (token.start > position),
                f"({text})" if token.token_type is TokenType.PLACEHOLDER else text,
            ]
            position = token.end + 1
        return "".join(pieces)
