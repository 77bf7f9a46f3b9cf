"""A piece of an expression: the text that the engine is given for it, and what is known of its value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import IntEnum, auto
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

import pyarrow as pa

from lancegate.core.arrow.columns import changed_inside, is_list, plain_type
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_string
from lancegate.core.expressions.tokens import Group, Token

# Limits in characters. Text that is duplicated at each level grows exponentially, and Lance cannot be interrupted.
_LONGEST_REPEATED, _LONGEST_IN_LANCE = 2**22, 20_000
_UNKNOWN = pa.null()
_OTHER_TYPES = {
    "null": "Null",
    "bool": "Boolean",
    "string": "Utf8",
    "large_string": "LargeUtf8",
    "binary": "Binary",
    "large_binary": "LargeBinary",
}


class Level(IntEnum):
    """How tightly an operator binds."""

    OR = auto()
    AND = auto()
    NOT = auto()
    IS = auto()
    COMPARISON = auto()
    MATCH = auto()
    BIT_OR = auto()
    OTHER = auto()
    SUM = auto()
    PRODUCT = auto()
    SIGN = auto()
    ATOM = auto()


class Moment(NamedTuple):
    """Seconds since 1970, or since midnight for a time of day. Without an offset, they are local time."""

    seconds: Fraction
    has_offset: bool = False


@dataclass
class Term:
    text: str
    # Arrow's null type means unknown. Asking the engine for a type is slow, so a callable can defer it.
    kind: pa.DataType | Callable[[], pa.DataType] = _UNKNOWN
    level: Level = Level.ATOM
    constant: Decimal | Moment | str | None = None
    is_null: bool = False
    is_fixed: bool = False  # a constant that is not null, and whose value only the engine reads
    column: str | None = None  # its name, if it is nothing but a column
    encoded: "Term | None" = None  # the same value, before this term decodes its dictionaries
    exact: "Term | None" = None  # the same value as a decimal, if it is a float only because a literal has a point
    # The term without its overflow or NaN check, which a chain of arithmetic needs only once.
    unchecked: "Term | None" = None
    # For a CASE, its result values and a function that rebuilds it from new ones.
    choices: "tuple[Sequence[Term], Callable[[Sequence[Term]], Term]] | None" = None
    fields: Sequence["Term"] = ()  # the members of a tuple such as ``(a, b)``
    bound: int | None = None  # an upper bound on an integer's magnitude, if tighter than its type's
    # The remaining fields are for conditions.
    as_filter: str | None = None  # an equivalent that can use an index, but may give false in place of unknown
    opposite: "Term | None" = None
    parts: tuple["Term", ...] = ()  # the operands of an AND or an OR
    joined_by: str = ""
    depth: int = 0

    @cached_property
    def type(self) -> pa.DataType:
        return self.stored_type.value_type if pa.types.is_dictionary(self.stored_type) else self.stored_type

    @cached_property
    def stored_type(self) -> pa.DataType:
        return self.kind() if callable(self.kind) else self.kind

    def operand(self, level: Level = Level.ATOM) -> str:
        """The text, in brackets if it binds less tightly than ``level``."""
        return self.text if self.level >= level else f"({self.text})"

    def repeatable(self, *, in_lance: bool = False) -> str:
        """As ``operand``, for text that will be written more than once."""
        if len(self.text) > (_LONGEST_IN_LANCE if in_lance else _LONGEST_REPEATED):
            raise InvalidInput("The expression would take too long to plan. Nest its casts or lists less deeply.")
        return self.operand()


@dataclass
class Subquery(Term):
    """A subquery. ``select(output, condition)`` writes another over the same rows, and both may refer to ``value``."""

    value: Term = field(kw_only=True)
    select: Callable[[str, str | None], str] = field(kw_only=True)
    is_correlated: bool = False


class Scope:
    """What the names in an expression refer to, and whether Lance or DataFusion will evaluate it."""

    is_lance = False

    def column(self, path: Sequence[Token]) -> pa.DataType:
        raise NotImplementedError

    def result_type(self, call: str, arguments: Sequence[pa.DataType]) -> pa.DataType:
        """The type of ``call``, in which the columns ``c0``, ``c1``… have these types."""
        raise NotImplementedError

    def reference(self, column: Term, path: Sequence[Token]) -> Term:
        """A hook that is called on each column, or field of one, that an expression names."""
        return column

    def decoded(self, term: Term) -> Term:
        """A hook that is called on each value before anything but a field or an item is got from it."""
        return term

    def variable(self, token: Token) -> Term:
        return Term(token.text)

    def subquery(self, group: Group) -> Subquery | None:
        return None

    def finished(self, term: Term) -> Term:
        """A hook that is called on each term before it becomes part of another."""
        return term


def field_path(kind: pa.DataType, names: Sequence[str]) -> list[pa.Field]:
    """The struct fields that lead to a nested one, or none if it is not there. Names are matched without regard to case
    if there is no exact match."""
    path = []
    for name in names:
        if not pa.types.is_struct(kind):
            return []
        if (place := kind.get_field_index(name)) < 0:
            place = next((place for place, each in enumerate(kind.names) if each.lower() == name.lower()), -1)
        if place < 0:
            return []
        path.append(kind.field(place))
        kind = path[-1].type
    return path


def field_type(kind: pa.DataType, names: Sequence[str]) -> pa.DataType:
    return path[-1].type if (path := field_path(kind, names)) else _UNKNOWN if names else kind


@lru_cache(maxsize=256)
def _type_text(kind: pa.DataType) -> str:
    """The name that ``arrow_cast`` uses for a type, with each dictionary's values in its place."""
    if (plain := plain_type(kind)) is not kind:
        return _type_text(plain)
    if pa.types.is_struct(kind):
        return f"Struct({', '.join(map(_field_text, kind))})"
    if pa.types.is_map(kind):
        entry = f'"key": non-null {_type_text(kind.key_type)}, "value": {_type_text(kind.item_type)}'
        return f'Map("entries": non-null Struct({entry}), unsorted)'
    if pa.types.is_fixed_size_binary(kind):
        return f"FixedSizeBinary({kind.byte_width})"
    if pa.types.is_duration(kind):
        return f"Duration({kind.unit})"
    if pa.types.is_fixed_size_list(kind):
        return f"FixedSizeList({kind.list_size} x {_type_text(kind.value_type)})"
    if is_list(kind):
        return f"{'Large' * pa.types.is_large_list(kind)}List({_type_text(kind.value_type)})"
    if pa.types.is_timestamp(kind):
        return f'Timestamp({kind.unit}, "{kind.tz}")' if kind.tz else f"Timestamp({kind.unit})"
    if pa.types.is_time(kind):
        return f"Time{kind.bit_width}({kind.unit})"
    if pa.types.is_decimal(kind):
        return f"Decimal{kind.bit_width}({kind.precision}, {kind.scale})"
    if pa.types.is_integer(kind):
        return f"{'U' * pa.types.is_unsigned_integer(kind)}Int{kind.bit_width}"
    if pa.types.is_date(kind) or pa.types.is_floating(kind):
        return f"{'Date' if pa.types.is_date(kind) else 'Float'}{kind.bit_width}"
    return _OTHER_TYPES.get(str(kind), str(kind))


def _field_text(field: pa.Field) -> str:
    return f'"{field.name}": {_type_text(field.type)}'


def typed(text: str, kind: pa.DataType, constant: Decimal | None = None) -> Term:
    return Term(f"arrow_cast({text}, {quote_string(_type_text(kind))})", kind, constant=constant)


def converted(term: Term, kind: pa.DataType) -> Term:
    return term if term.type == kind else typed(term.text, kind)


def without_dictionaries(term: Term) -> Term:
    def plain(field: pa.Field) -> pa.Field:
        return changed_inside(field.with_type(plain_type(field.type)), plain)

    return replace(typed(term.text, plain(pa.field("", term.stored_type)).type), encoded=term)
