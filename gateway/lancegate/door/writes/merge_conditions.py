"""A merge's condition for updating, which names ``source.column`` and ``target.column``."""

from dataclasses import dataclass

import pyarrow as pa

from lancegate.core.errors import ColumnNotFound, InvalidInput
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.expressions.tokens import Kind, Token
from lancegate.door.access import commits
from lancegate.door.access.tables import OpenTable
from lancegate.engine.reads import filters, scans, scratch
from lancegate.engine.writes import edits

_SIDES = ("source", "target")
_NAMES = (Kind.WORD, Kind.BACKTICKED, Kind.DOUBLE_QUOTED)


@dataclass(frozen=True)
class Condition:
    """A parsed condition. Its text refers to one flat row with columns named "source <name>" and "target <name>"."""

    text: str
    columns: dict[str, list[str]]  # by side

    def holds(self, table: OpenTable, rows: pa.RecordBatch) -> pa.Array:
        """Evaluate the condition for each incoming row, whose row id is that of the target row it matched."""
        sides = {
            "source": rows,
            "target": edits.take(commits.snapshot(table), rows[scans.ROW_ID], self.columns["target"]),
        }
        flat = pa.table(rows.select([]))
        for side, values in sides.items():
            for name in self.columns[side]:
                flat = flat.append_column(values.schema.field(name).with_name(f"{side} {name}"), values[name])
        return scratch.passing(flat, self.text)


def _tokens(table: OpenTable, text: str) -> list[Token]:
    tokens = tokenize(text)
    for position, token in enumerate(tokens):
        if token.kind is Kind.DOUBLE_QUOTED and position and tokens[position - 1].text == ".":
            tokens[position] = Token(Kind.BACKTICKED, quote_column(token.value))
        elif token.kind is Kind.DOUBLE_QUOTED and token.value in table.schema.names:
            raise InvalidInput(f"Lance reads {token.text} as a string. Write target.{quote_column(token.value)}.")
    return tokens


def parse(table: OpenTable, text: str, source: pa.Schema) -> Condition:
    tokens, flattened = _tokens(table, text), []
    fields: dict[str, dict[str, pa.Field]] = {side: {} for side in _SIDES}
    position = 0
    while position < len(tokens):
        token, following = tokens[position], tokens[position + 1 : position + 3]
        side = token.value.lower() if token.kind in (Kind.WORD, Kind.BACKTICKED) else ""
        if side in _SIDES and len(following) == 2 and following[0].text == "." and following[1].kind in _NAMES:
            field = _resolve(following[1], source if side == "source" else table.schema, side)
            if side == "target":
                table.clear_field(field.name)
            fields[side][field.name] = field
            token = Token(Kind.BACKTICKED, quote_column(f"{side} {field.name}"))
            position += 2
        flattened.append(token)
        position += 1
    flat = [
        pa.field(f"{side} {name}", scratch.without_bytes(pa.nulls(0, field.type), field).type)
        for side in _SIDES
        for name, field in fields[side].items()
    ]
    try:
        planned = filters.planned_filter(pa.schema(flat), flattened)
    except ColumnNotFound as error:
        raise ColumnNotFound(f"{error.message} In a merge's condition, write source.name or target.name.") from error
    return Condition(planned, {side: list(fields[side]) for side in _SIDES})


def _resolve(token: Token, schema: pa.Schema, side: str) -> pa.Field:
    if token.value in schema.names:
        return schema.field(token.value)
    for field in schema:
        if token.kind is Kind.WORD and field.name.casefold() == token.value.casefold():
            return field
    raise ColumnNotFound(f"There is no column {token.value!r} in the merge's {side}.")
