"""A computed column's expression, made ready to run: its calls of slow functions, and Lance's SQL around them."""

import graphlib
import hashlib
import hmac
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from django.conf import settings

from lancegate.core import computed
from lancegate.core.arrow.columns import contains_blob, holds_bytes, is_blob, is_text, is_vector, plain_type, type_name
from lancegate.core.computed import Declaration
from lancegate.core.errors import InvalidInput, TableUnreadable
from lancegate.core.expressions.lexer import tokenize
from lancegate.core.expressions.quoting import quote_column
from lancegate.core.expressions.tokens import Group, Item, Kind, Token, flattened, nested, split, word
from lancegate.core.model_specs import Spec
from lancegate.door.derived import functions, models
from lancegate.door.derived.functions import Answers, Function
from lancegate.engine.reads import filters, scans, scratch

_NAMES = (Kind.WORD, Kind.BACKTICKED)
_UNSTEADY = {"NOW", "TODAY", "RANDOM", "UUID", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"}


@dataclass(frozen=True)
class _Sql:
    """An expression for Lance, and the column that it gives."""

    field: pa.Field
    text: str
    reads: list[str]
    is_bare: bool  # it is just the one column that it reads

    def values(self, rows: pa.Table) -> pa.Array:
        if self.is_bare:
            return rows[self.reads[0]].combine_chunks()
        given = rows.select(self.reads).append_column(self.field, pa.nulls(len(rows), self.field.type))
        return scratch.assigned(given, {self.field.name: self.text})[self.field.name].combine_chunks()


@dataclass(frozen=True)
class _Call:
    result: str  # the column name under which the enclosing SQL reads the call's value
    function: Function
    argument: _Sql


@dataclass(frozen=True)
class Outcome:
    values: pa.Array
    reasons: dict[int, str]  # why each failed row failed, by row index


class Formula:
    """A compiled expression. Input rows hold blobs as bytes. ``kind`` is the column's type, or None to infer it."""

    def __init__(
        self,
        name: str,
        expression: str,
        schema: pa.Schema,
        kind: pa.DataType | None,
        find_model: Callable[[str], Spec],
    ) -> None:
        self.name, self.expression = name, expression
        self._schema, self._find_model = schema, find_model
        self._calls: list[_Call] = []
        self._used: set[str] = set()
        self._sql = self._planned(name, self._without_calls(nested(tokenize(expression))), kind)
        self.type: pa.DataType = self._sql.field.type
        self.inputs = sorted(self._used)
        if name in self.inputs:
            raise InvalidInput(f"The column {name!r} cannot be computed from itself.")

    @property
    def is_slow(self) -> bool:
        return bool(self._calls)

    @property
    def rows_at_once(self) -> int:
        if any(holds_bytes(self._schema.field(name)) for name in self.inputs):
            return 8
        return 256 if self.is_slow else 8192

    @cached_property
    def declaration(self) -> Declaration:
        used = [call.function.model for call in self._calls if call.function.model]
        last = self._calls[-1] if self._calls else None
        model = last.function.model if last and self._sql.reads == [last.result] and self._sql.is_bare else None
        return Declaration(
            self.expression, self.inputs, {each.name: each.revision for each in used}, model.name if model else None
        )

    @cached_property
    def salt(self) -> bytes:
        """The key for row digests, equal for equivalent formulas. Digests reveal nothing without the server's key."""
        meaning = self.expression, sorted(self.declaration.revisions.items()), str(self.type)
        return hmac.digest(settings.SECRET_KEY.encode(), f"computed {meaning}".encode(), "sha256")

    def _without_calls(self, items: Sequence[Item]) -> list[Item]:
        kept: list[Item] = []
        for item in items:
            name = word(kept[-1]).lower() if kept else ""
            if not isinstance(item, Group):
                kept.append(item)
            elif name in functions.NAMES and item.brackets == "()":
                kept[-1] = self._call(name, split(self._without_calls(item.items), ","))
            else:
                kept.append(Group(self._without_calls(item.items), item.brackets))
        return kept

    def _call(self, name: str, arguments: list[list[Item]]) -> Token:
        result, first = f"call {len(self._calls) + 1} of {name}", next(iter(arguments[0]), None)
        if name == functions.EMBED:
            is_named = len(arguments[0]) == 1 and isinstance(first, Token) and first.kind is Kind.STRING
            if not (is_named and isinstance(first, Token) and len(arguments) == 2 and arguments[1]):
                raise InvalidInput("Write embed('model', text), with the model's name in single quotes.")
            function, argument = Function(name, self._find_model(first.value)), self._planned("text", arguments[1])
            if not is_text(plain_type(argument.field.type)):
                raise InvalidInput(f"embed takes text, not {type_name(argument.field)}.")
        else:
            reads = self._columns_in(list(flattened(arguments[0])))
            if len(arguments) > 1 or len(arguments[0]) > 1 or not (reads and holds_bytes(reads[0])):
                raise InvalidInput(f"{name} takes one column, of blobs or bytes.")
            function, argument = Function(name), _Sql(reads[0], "", [reads[0].name], is_bare=True)
        self._calls.append(_Call(result, function, argument))
        return Token(Kind.BACKTICKED, quote_column(result))

    def _columns_in(self, tokens: list[Token]) -> list[pa.Field]:
        results = [pa.field(call.result, call.function.type) for call in self._calls]
        named: set[str] = set()
        for place, token in enumerate(tokens):
            before = word(tokens[place - 1]) if place else ""
            is_call = place + 1 < len(tokens) and tokens[place + 1].text == "("
            if word(token) in _UNSTEADY and before != "." and (is_call or word(token).startswith("CURRENT_")):
                raise InvalidInput(f"A computed column cannot use {token.text}, whose value changes by itself.")
            if token.kind is Kind.VARIABLE or (token.kind in _NAMES and token.value.lower() in scans.SYSTEM_COLUMNS):
                raise InvalidInput(f"A computed column cannot use {token.text}.")
            if token.kind is Kind.DOUBLE_QUOTED and token.value in self._schema.names:
                raise InvalidInput(f"Lance reads {token.text} as a string. Write {quote_column(token.value)}.")
            if token.kind in _NAMES and not is_call and before not in (".", "AS", "::"):
                named.add(token.value.casefold())
        stored = [field for field in self._schema if field.name.casefold() in named]
        self._used.update(field.name for field in stored)
        return [*stored, *(field for field in results if field.name in named)]

    def _planned(self, name: str, items: Sequence[Item], kind: pa.DataType | None = None) -> _Sql:
        while len(items) == 1 and isinstance(items[0], Group) and items[0].brackets == "()":
            items = items[0].items
        tokens = list(flattened(items))
        fields = self._columns_in(tokens)
        if blob := next(filter(contains_blob, fields), None):
            raise InvalidInput(f"A column is computed from a blob only by extract_text({blob.name}).")
        reads, name = [field.name for field in fields], name if name == self.name else f"the {name} to embed"
        if len(tokens) == len(fields) == 1 and kind in (None, fields[0].type):
            return _Sql(pa.field(name, fields[0].type), "", reads, is_bare=True)
        if kind is not None and len(tokens) == len(fields) == 1 and is_vector(fields[0].type):
            raise InvalidInput(f"The expression gives {type_name(fields[0])}. Name that type, or none.")
        text = filters.value_text(pa.schema(fields), tokens, kind and plain_type(kind))
        found = scans.plan_expressions(pa.schema(fields), {"value": text}).types[0]
        if kind is None and pa.types.is_null(found):
            raise InvalidInput(f"The column {name!r} has no type. Name one, or write CAST(NULL AS type).")
        return _Sql(pa.field(name, kind or (pa.string() if is_text(found) else found)), text, reads, is_bare=False)

    def compute(self, rows: pa.Table, answers: Answers, *, forgiving: bool = False) -> Outcome:
        """Raises ``InvalidInput`` if a row fails. With ``forgiving``, a refused text or document gives a null."""
        reasons: dict[int, str] = {}
        nulled = np.zeros(len(rows), bool)
        for call in self._calls:
            values, failed = answers.to(call.function, call.argument.values(rows), forgiving=forgiving)
            if failed and call.function.name != functions.TRY_EXTRACT:
                if not forgiving:
                    raise InvalidInput(next(iter(failed.values())))
                nulled[list(failed)] = True
            rows, reasons = rows.append_column(call.result, values), failed | reasons
        values = self._sql.values(rows)
        return Outcome(values.take(pa.array(np.arange(len(rows)), mask=nulled)) if nulled.any() else values, reasons)

    def digests(self, rows: pa.Table, values: pa.Array | pa.ChunkedArray) -> list[int]:
        """For each row, a number that stands for this formula, the row's inputs and that value."""
        found = []
        for row in zip(*(cells(rows[name]) for name in self.inputs), cells(values), strict=True):
            digest = hashlib.blake2b(repr(list(map(len, row))).encode(), key=self.salt, digest_size=8)
            for cell in row:
                digest.update(cell)
            found.append(int.from_bytes(digest.digest(), signed=True))
        return found


def cells(values: pa.Array | pa.ChunkedArray) -> list[bytes]:
    """Encode each value as bytes, so that equal values give equal bytes."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    values = values.storage if isinstance(values, pa.ExtensionArray) else values.cast(plain_type(values.type))
    if is_vector(values.type):
        vectors = iter(values.flatten().to_numpy(zero_copy_only=False).reshape(-1, values.type.list_size))
        return [next(vectors).tobytes() if is_valid else b"" for is_valid in values.is_valid().to_pylist()]
    if pa.types.is_temporal(values.type):  # Python has no nanoseconds
        values = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    if is_text(values.type) or holds_bytes(pa.field("", values.type)):
        return [b"" if each is None else b"=" + each for each in values.cast(pa.large_binary()).to_pylist()]
    return [repr(each).encode() for each in values.to_pylist()]


def stored(schema: pa.Schema, name: str) -> Formula:
    """The formula of a declared column. What another program has done to the table may have broken it."""
    field = schema.field(name)
    declaration = computed.declaration_of(field)
    assert declaration is not None

    def find_model(model: str) -> Spec:
        return models.pinned(model, declaration.revisions.get(model), name)

    try:
        if name in computed.made_from(schema, name) or is_blob(field):
            raise InvalidInput("Its declaration is not one that this server wrote.")
        formula = Formula(name, declaration.expression, schema, field.type, find_model)
        if not set(formula.inputs) <= set(declaration.inputs):  # masks are derived from the declared inputs
            raise InvalidInput("Its expression now means other columns.")
    except InvalidInput as error:
        raise TableUnreadable(
            f"The column {name!r} can no longer be computed. {error.message} "
            "Drop it, or mend it with ALTER COLUMN … SET EXPRESSION."
        ) from error
    return formula


def in_order(schema: pa.Schema, names: Iterable[str]) -> Iterator[Formula]:
    """The formulas of these computed columns, each after those that it is made from."""
    found = {name: stored(schema, name) for name in names}
    order = graphlib.TopologicalSorter({name: formula.inputs for name, formula in found.items()}).static_order()
    return (found[name] for name in order if name in found)


def dependents(schema: pa.Schema, names: Collection[str]) -> list[str]:
    """The computed columns that are made from any of these."""
    return [name for name in computed.declared(schema) if not computed.made_from(schema, name).isdisjoint(names)]
