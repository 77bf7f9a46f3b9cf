"""Infers each parameter's type from its context, for drivers that must know it before they bind a value.

DataFusion sees only queries, and has no API for this. A type that cannot be inferred is left out; a CAST settles it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
from django.utils import timezone
from sqlglot.tokens import TokenType

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.arrow.columns import is_blob, plain_type
from lancegate.core.errors import InvalidInput
from lancegate.core.names import LATEST, split_name
from lancegate.door.access import decisions
from lancegate.door.catalogs import descriptions, locating
from lancegate.records.views import registry
from lancegate.services.sql import column_types, queries, searches
from lancegate.services.sql.context import Context
from lancegate.services.sql.script import CLOSERS, OPENERS, SEARCHES, Cursor, Script, is_name, word_of

_COMPARISONS = ("=", "==", "<>", "!=", "<", "<=", ">", ">=")
_ARITHMETIC = ("+", "-", "*", "/", "%")
_BEFORE_A_TABLE = ("FROM", "JOIN", "INTO", "UPDATE", "USING")
_CLAUSES = ("SELECT", "FROM", "WHERE", "GROUP BY", "ORDER BY", "HAVING", "SET", "VALUES")
_OF_ONE_TYPE = ("COALESCE", "NULLIF", "GREATEST", "LEAST", "IFNULL", "NVL")
_RESULTS = {
    **dict.fromkeys(("COUNT", "LENGTH", "CHAR_LENGTH", "ARRAY_LENGTH", "CARDINALITY", "STRPOS"), pa.int64()),
    **dict.fromkeys(("EXTRACT", "DATE_PART", "ROW_NUMBER", "RANK", "DENSE_RANK", "OCTET_LENGTH"), pa.int64()),
    **dict.fromkeys(("AVG", "STDDEV", "SQRT", "COSINE_DISTANCE", "ARRAY_DISTANCE"), pa.float64()),
    **dict.fromkeys(("CONCAT", "TO_CHAR"), pa.string()),
    **dict.fromkeys(("NOW", "TO_TIMESTAMP"), pa.timestamp("us", "UTC")),
}
_ADDED_COLUMNS = {"_rowid": pa.uint64(), **dict.fromkeys(("_distance", "_score", "_relevance_score"), pa.float64())}


@dataclass(frozen=True)
class Guess:
    type: pa.DataType
    sample: object = None  # a value to plan with, where a null would not do

    @property
    def value(self) -> pa.Array:
        return pa.nulls(1, self.type) if self.sample is None else pa.array([self.sample])


def guess(context: Context, script: Script) -> dict[str, Guess]:
    statement, found = _Statement(context, script), {}
    for index, token in enumerate(script.tokens):
        if token.token_type is TokenType.PLACEHOLDER and token.text not in found and (told := statement.guess(index)):
            found[token.text] = told
    return found


def _bindable(field: pa.Field) -> pa.DataType:
    """The field's type, simplified to one that every driver can bind."""
    kind = pa.binary() if is_blob(field) else plain_type(field.type)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_bindable(kind.value_field))
    return pa.float32() if kind == pa.float16() else kind


class _Statement:
    def __init__(self, context: Context, script: Script) -> None:
        self._context, self._script, self._tokens = context, script, script.tokens
        self._words = [*map(word_of, script.tokens), "", "", ""]  # so that a look past either end finds nothing
        # For each token: the bracket that it lies in, its place in that bracket's list, and its clause there.
        self._places: list[tuple[int, int, str]] = []
        self._other_end: dict[int, int] = {}
        stack = [(-1, 0, "")]
        for index, token in enumerate(script.tokens):
            if token.token_type in CLOSERS and len(stack) > 1:
                opening = stack.pop()[0]
                self._other_end |= {opening: index, index: opening}
            opening, position, clause = stack[-1]
            word = self._words[index]
            stack[-1] = opening, position + (word == ","), word if word in _CLAUSES else clause
            self._places.append(stack[-1])
            if token.token_type in OPENERS:
                stack.append((index, 0, ""))
        self._tables = list(self._find_tables())
        self._aliases = {
            self._tokens[index + 1].text.lower(): index - 1
            for index, word in enumerate(self._words[: len(self._tokens) - 1])
            if word == "AS" and self._places[index][2] == "SELECT"
        }

    def _find_tables(self) -> Iterator[tuple[set[str], pa.Schema]]:
        """The schema of each table that the statement names, with the names that may qualify its columns."""
        for index, word in enumerate(self._words[: len(self._tokens)]):
            cursor = Cursor(self._script, position=index + 1)
            with suppress(InvalidInput):
                if word in SEARCHES and cursor.accept("(") and (name := cursor.take(TokenType.STRING)):
                    yield from self._table(split_name(name.text), set())
                elif word in _BEFORE_A_TABLE or (word == "," and self._places[index][2] == "FROM"):
                    parts = cursor.dotted_name()
                    cursor.accept("AS")
                    yield from self._table(parts, {cursor.next.text.lower()} if cursor.next else set())

    def _table(self, parts: tuple[str, ...], aliases: set[str]) -> Iterator[tuple[set[str], pa.Schema]]:
        """Yield the table's names and schema. A name that is not a table, such as a CTE's, is not refused or logged."""
        caller, ref = self._context.caller, self._context.table_ref(parts)
        may_read = decisions.may(caller, Action.SELECT, ref)
        if may_read and registry.plain(ref):
            yield aliases | {ref.name.lower()}, queries.schema_of(self._context, ref)
        elif descriptions.may_describe(caller, ref) and locating.exists(ref):
            yield aliases | {ref.name.lower()}, descriptions.open_to_describe(caller, ref, LATEST).schema

    def guess(self, index: int) -> Guess | None:
        words, (opening, position, _) = self._words, self._places[index]
        if words[opening - 1] in SEARCHES and opening >= 0:
            name = words[index - 2].lower() if words[index - 1] == "=>" else None
            return _search_argument(name or searches.argument_at(words[opening - 1].lower(), position))
        if words[opening - 1] == "EMBED":
            return Guess(pa.string(), "text")
        if words[index - 1] in ("LIMIT", "OFFSET", "FIRST", "NEXT"):
            return Guess(pa.int64(), 1)
        if words[index - 1] == "OF":
            is_version = words[index - 3] == "VERSION"
            return Guess(pa.int64(), "branch:main") if is_version else Guess(pa.timestamp("us", "UTC"), timezone.now())
        if words[index - 1] in ("LIKE", "ILIKE", "||") or words[index + 1] in ("LIKE", "ILIKE", "||"):
            return Guess(pa.string(), "%")
        kind = self._as_cast(index) or self._beside(index) or self._in_a_list(index)
        return None if kind is None else Guess(kind)

    def _as_cast(self, index: int) -> pa.DataType | None:
        if self._words[index + 1] == "::" or (self._words[index + 1] == "AS" and "CAST" in self._words[index - 2]):
            return self._type_at(index + 2)
        return None

    def _type_at(self, index: int) -> pa.DataType | None:
        with suppress(InvalidInput):
            return _bindable(column_types.read_field(Cursor(self._script, position=index), "value"))
        return None

    def _beside(self, index: int) -> pa.DataType | None:
        words = self._words
        if words[index - 1] == "AND" and words[index - 3] == "BETWEEN":
            index -= 2
        if words[index - 1] == "BETWEEN":
            return self._ending_at(index - 2 - (words[index - 2] == "NOT"))
        for operator, other in ((index - 1, index - 2), (index + 1, self._end_of(index + 2))):
            kind = self._ending_at(other) if words[operator] in (*_COMPARISONS, *_ARITHMETIC) else None
            if kind is not None and not (words[operator] in _ARITHMETIC and pa.types.is_temporal(kind)):
                return kind
        return None

    def _in_a_list(self, index: int) -> pa.DataType | None:
        words, (opening, position, _) = self._words, self._places[index]
        if opening < 0 or words[index - 1] not in ("(", ",") or words[index + 1] not in (")", ","):
            return None
        if words[opening - 1] == "IN":
            return self._ending_at(opening - 2 - (words[opening - 2] == "NOT"))
        if words[opening - 1] in _OF_ONE_TYPE:
            return self._ending_at(self._other_end.get(opening, -1))
        is_new_row = words[opening - 1] in ("VALUES", ",") and self._places[opening][::2] == (-1, "VALUES")
        return self._new_value(opening, position) if is_new_row and words[0] in ("INSERT", "MERGE") else None

    def _new_value(self, opening: int, position: int) -> pa.DataType | None:
        is_first = self._words[opening - 1] == "VALUES"
        before = (opening - 1 if is_first else self._words.index("VALUES")) - 1
        if self._words[before] == ")":
            listed = self._other_end.get(before, 0) + 1 + 2 * position
            return self._ending_at(listed) if listed < before else None
        fields = list(computed.given_schema(self._tables[0][1])) if self._tables else []
        return _bindable(fields[position]) if position < len(fields) else None

    def _end_of(self, index: int) -> int:
        """The index of the last token of the name, call or bracket that starts here."""
        while self._words[index + 1 : index + 2] == ["."]:
            index += 2
        is_call = self._words[index + 1 : index + 2] == ["("] and self._words[index] != "("
        return self._other_end.get(index + is_call, index) if "(" in self._words[index : index + 2] else index

    def _ending_at(self, index: int, depth: int = 0) -> pa.DataType | None:
        """The type of the value whose last token this is."""
        if not 0 <= index < len(self._tokens) or depth > 4:
            return None
        token = self._tokens[index]
        if token.token_type is TokenType.NUMBER:
            return pa.int64() if token.text.isdigit() else pa.float64()
        if self._words[index] == ")" and index in self._other_end:
            return self._of_call(self._other_end[index], index, depth)
        if not is_name(token):
            return None
        name = token.text.lower()
        owner = self._tokens[index - 2].text.lower() if self._words[index - 1] == "." else None
        schemas = [schema for _, schema in sorted(self._tables, key=lambda table: owner not in table[0])]
        if field := next((each for schema in schemas for each in schema if each.name.lower() == name), None):
            return _bindable(field)
        return self._ending_at(self._aliases[name], depth + 1) if name in self._aliases else _ADDED_COLUMNS.get(name)

    def _of_call(self, opening: int, closing: int, depth: int) -> pa.DataType | None:
        """A function that is not known is taken to give the type of the first value in it, as most do."""
        function, inside = self._words[opening - 1], range(opening + 1, min(closing, opening + 50))
        if function in _RESULTS:
            return _RESULTS[function]
        if "CAST" in function:
            return next((self._type_at(each + 1) for each in reversed(inside) if self._words[each] == "AS"), None)
        kinds = (self._ending_at(each, depth + 1) for each in inside if self._words[each] != ")")
        return next((kind for kind in kinds if kind is not None), None)


def _search_argument(name: str | None) -> Guess:
    if name == "vector":
        return Guess(pa.list_(pa.float32()), [0.0])
    if name in ("k", *searches.TUNING):
        return Guess(pa.int64(), 1)
    return Guess(pa.string(), {"metric": "l2", "filter": "true", "table": None, "rerank": None}.get(str(name), "text"))
