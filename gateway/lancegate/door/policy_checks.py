"""Tries a policy against the tables that it names, before it is saved."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from lancegate.core.errors import ColumnNotFound, InvalidInput, LancegateError
from lancegate.core.expressions import Kind, scan, tokenize_row_filter
from lancegate.core.json_text import check_no_nul
from lancegate.core.names import LATEST, TableRef
from lancegate.door import locating, masks
from lancegate.engine import filters, scans
from lancegate.iam.statements import Statement


def check_against_tables(statements: Iterable[Statement]) -> None:
    """Refuse a filter or mask that cannot work. Wildcards and tables that do not exist yet are taken on trust."""
    for statement in statements:
        check_no_nul([*statement.masks, *map(str, statement.resources)], "statements")
        if statement.row_filter is None and not statement.masks:
            continue
        try:
            _check(statement)
        except InvalidInput as error:
            raise InvalidInput(f"Statement {statement.number}: {error.message}", field="statements") from error


def _check(statement: Statement) -> None:
    tables: dict[TableRef, tuple[pa.Schema, list[list[str]]]] = {}
    for pattern in statement.resources:
        if not pattern.is_prefix and len(pattern.parts) > 2:
            with suppress(LancegateError):
                ref = TableRef(pattern.parts[0], pattern.parts[1:-1], pattern.parts[-1])
                record, snapshot = locating.locate(ref, LATEST)
                tables[ref] = snapshot.schema, record.renamed_columns
    if statement.row_filter is not None:
        _check_row_filter(statement.row_filter, {ref: schema for ref, (schema, _) in tables.items()})
    if len(tables) == len(statement.resources):
        for column, mask in statement.masks.items():
            if not any(masks.bind({column: mask}, *table) for table in tables.values()):
                raise InvalidInput(f"The mask on {column!r} names no column of {', '.join(map(str, tables))}.")


def _check_row_filter(text: str, schemas: dict[TableRef, pa.Schema]) -> None:
    """A variable's type depends on the user, so each stands in as NULL, which fits any."""
    tokens = tokenize_row_filter(text)
    pieces = [
        token.text if token.kind is not Kind.VARIABLE else "(NULL)" if before.text.upper() == "IN" else "NULL"
        for before, token in zip([tokens[0], *tokens], tokens, strict=False)
    ]
    filled = f"({' '.join(pieces)})"
    if problem := scans.syntax_problem(filled):
        raise InvalidInput(f"row_filter: {problem}")
    for ref, schema in schemas.items():
        try:
            filters.planned_filter(schema, list(scan(filled)))
        except InvalidInput as error:
            if isinstance(error, ColumnNotFound) or all(token.kind is not Kind.VARIABLE for token in tokens):
                raise InvalidInput(f"The row_filter does not fit {ref}. {error.message}") from error
