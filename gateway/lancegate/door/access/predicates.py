"""Checks a caller's filters and expressions, and joins them to the row filter so that neither leaks."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import contains_blob, is_text, plain_type
from lancegate.core.errors import ColumnNotFound, InvalidInput
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.quoting import all_of, quote_column
from lancegate.core.expressions.tokens import Kind, Token
from lancegate.core.processes.deadlines import check_deadline
from lancegate.door.access.tables import OpenTable
from lancegate.engine.failures import EvaluationFailed
from lancegate.engine.reads import filters, scans
from lancegate.engine.reads.scans import ROW_ID, Rows

Planned = TypeVar("Planned")

_PASSES = "passes"


class _Checked(str):
    """An expression that was checked to name no masked column. Governed reads accept no other expression."""


@dataclass(frozen=True)
class Predicate:
    text: str
    # It only compares columns with literals of their own type, and so cannot fail on any row.
    is_harmless: bool


def check_filter(table: OpenTable, text: str) -> Predicate:
    """Refuse a filter that is malformed, is not a boolean or names a masked column."""
    tokens = _checked_tokens(table, text)
    planned = _plan(table, tokens, lambda schema: filters.planned_filter(schema, tokens))
    return Predicate(planned, _is_harmless(tokens, table.clear_schema))


def check_as_projection(table: OpenTable, text: str, scores: Sequence[str] = ()) -> str:
    """As ``check_filter``, for a filter that will be read as a column of booleans."""
    tokens = _checked_tokens(table, text)
    return _Checked(_plan(table, tokens, lambda schema: filters.planned_filter(_with_scores(schema, scores), tokens)))


def check_expressions(
    table: OpenTable, expressions: Mapping[str, str], scores: Sequence[str] = (), *, are_stored: bool = False
) -> tuple[dict[str, str], pa.Schema]:
    """As ``check_filter``, for named expressions of any type. Returns their safe text and their types.

    ``scores`` are columns that a search adds, which the expressions may use too. ``are_stored`` says that each is
    the new value of the column of its name.
    """
    tokens = {name: _checked_tokens(table, text) for name, text in expressions.items()}
    kinds = {name: plain_type(table.field(name).type) for name in expressions if are_stored}

    def plan(columns: pa.Schema) -> tuple[dict[str, str], pa.Schema]:
        schema = _with_scores(columns, scores)
        checked = {name: filters.value_text(schema, each, kinds.get(name)) for name, each in tokens.items()}
        return {name: _Checked(text) for name, text in checked.items()}, scans.plan_expressions(schema, checked)

    return _plan(table, [token for each in tokens.values() for token in each], plan)


def _with_scores(schema: pa.Schema, scores: Sequence[str]) -> pa.Schema:
    return pa.schema([*schema, *(pa.field(name, pa.float32()) for name in scores if name not in schema.names)])


def _within_row_filter(table: OpenTable, asked: Rows) -> Rows:
    return Rows(all_of(table._rules.row_filter, asked.filter), asked.row_ids)


def _asked_rows(table: OpenTable, where: str | None, at_most: int | None = None, deadline: float | None = None) -> Rows:
    """Select the rows that pass ``where``. The result may include hidden rows, so apply the row filter to it."""
    if where is None:
        return Rows()
    predicate = check_filter(table, where)
    if table._rules.row_filter is None or predicate.is_harmless:
        return Rows(predicate.text)
    row_ids: list[int] = []
    for chunk in _passing_row_ids(table, predicate):
        check_deadline(deadline)
        row_ids += chunk.to_pylist()
        if at_most is not None and len(row_ids) >= at_most:
            break
    return Rows(None, row_ids)


def _passing_row_ids(table: OpenTable, predicate: Predicate) -> Iterator[pa.Array]:
    """Yield the ids of the visible rows that pass the predicate, by evaluating it as a projection.

    Lance evaluates every part of a filter on hidden rows too, where a failing cast or division would give their values
    away. A projection only runs on rows that passed the row filter.
    """
    columns = {_PASSES: predicate.text}
    with hiding_row_values(table):
        for batch in scans.read(table._snapshot, Rows(table._rules.row_filter), columns, with_row_id=True):
            yield pc.filter(batch[ROW_ID], batch[_PASSES].cast(pa.bool_()))


@contextmanager
def hiding_row_values(table: OpenTable) -> Iterator[None]:
    """Replace evaluation errors for a filtered caller: the row filter itself may fail, and Lance quotes the value."""
    try:
        yield
    except EvaluationFailed:
        if not table.is_filtered:
            raise
        raise InvalidInput("An expression failed on some row, for example in a cast or a division.") from None


def _checked_tokens(table: OpenTable, text: str) -> list[Token]:
    table.expect(Action.SELECT)
    tokens = tokenize(text)
    columns = {field.name.casefold(): field for field in table.schema}
    for position, token in enumerate(tokens):
        if token.kind is Kind.VARIABLE:
            raise InvalidInput(f"{token.text} can only stand in a policy's row filter.")
        if token.kind is Kind.DOUBLE_QUOTED and token.value in table.schema.names:
            raise InvalidInput(
                f"Lance reads {token.text} as a string, not as the column. Put the column in backticks: "
                f"{quote_column(token.value)}."
            )
        field = columns.get(token.value.casefold()) if token.kind in (Kind.WORD, Kind.BACKTICKED) else None
        if field is not None and contains_blob(field) and not table.sees_locations:
            following = [each.text.upper() for each in tokens[position + 1 : position + 4]]
            if following[:2] != ["IS", "NULL"] and following != ["IS", "NOT", "NULL"]:
                table.refuse(f"Looking inside the blob column {field.name!r} needs {Action.DIRECT_STORAGE}.")
    return tokens


def _plan(table: OpenTable, tokens: list[Token], plan: Callable[[pa.Schema], Planned]) -> Planned:
    """Run Lance's planner on the unmasked columns only, so that no spelling of a masked column can resolve."""
    try:
        return plan(table.clear_schema)
    except ColumnNotFound:
        names = {token.value.casefold() for token in tokens if token.kind in (Kind.WORD, Kind.BACKTICKED)}
        for name in table.schema.names:
            if name.casefold() in names:
                table.clear_field(name)
        raise
    except InvalidInput as error:
        if "recursion limit exceeded" not in str(error.__cause__):
            raise
        raise InvalidInput(filters.TOO_DEEP) from error


# A filter's shape has a letter for each token: lower case for a column and upper case for a literal of that type
# (Number, Text, Boolean), "l" for a list of text, and a sign for each operator.
_SIGNS = {
    **dict.fromkeys(("=", "==", "!=", "<>", "<", "<=", ">", ">="), "="),
    **dict.fromkeys(("LIKE", "ILIKE"), "~"),
    **dict.fromkeys(("ARRAY_HAS", "ARRAY_HAS_ANY", "ARRAY_HAS_ALL", "ARRAY_CONTAINS"), "h"),
    "TRUE": "B",
    "FALSE": "B",
    "NULL": "0",
    "AND": "&",
    "OR": "|",
    "NOT": "!",
    "IN": "@",
    "IS": "?",
    "BETWEEN": "^",
    "-": "-",
    ",": ",",
    "(": "(",
    ")": ")",
    "[": "[",
    "]": "]",
}
_COMPARISONS = "|".join(
    rf"{column}(?:={literal}|!?@\({literal}(?:,{literal})*+\)|!?\^{literal}&{literal})|{literal}={column}"
    for column, literal in (("n", "-?N"), ("t", "T"), ("b", "B"))
)
_TEST = rf"(?:{_COMPARISONS}|[ntblo]\?!?0|t!?~T|h\(l,(?:T|\[T(?:,T)*+\])\)|b|B)"
_HARMLESS = re.compile(rf"[(!]*+{_TEST}\)*+(?:[&|][(!]*+{_TEST}\)*+)*+")


def _is_harmless(tokens: list[Token], schema: pa.Schema) -> bool:
    letters = {field.name: _letter(field.type) for field in schema} | dict.fromkeys(scans.SYSTEM_COLUMNS, "n")

    def shape(token: Token) -> str:
        if token.kind in (Kind.STRING, Kind.DOUBLE_QUOTED):
            return "T"
        if token.kind is Kind.NUMBER:
            return "N"
        if token.kind is not Kind.BACKTICKED and token.text.upper() in _SIGNS:
            return _SIGNS[token.text.upper()]
        return letters.get(token.value, "x")

    return bool(_HARMLESS.fullmatch("".join(map(shape, tokens))))


def _letter(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "n"
    if pa.types.is_list(kind) and is_text(kind.value_type):
        return "l"
    return "t" if is_text(kind) else "b" if pa.types.is_boolean(kind) else "o"
