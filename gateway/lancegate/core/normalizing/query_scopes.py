"""The tokens of a SQL query, and what the names in one part of it stand for."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from typing import Protocol

import pyarrow as pa

from lancegate.core.arrow.columns import is_binary, is_text
from lancegate.core.expressions.tokens import Group, Kind, Token, word
from lancegate.core.normalizing import literals
from lancegate.core.normalizing.terms import Moment, Scope, Subquery, Term, field_type

Columns = Callable[[], list[tuple[str, pa.DataType]]]

_TOKEN = re.compile(
    r"""
      \s+ | --[^\n]* | /\*.*?\*/
    | (?P<bytes>[eE]'(?:[^'\\]++|''|\\.)*+' | [xXnNbBrR]'(?:[^']++|'')*+' | 0x[0-9a-fA-F]+)
    | (?P<string>'(?:[^']++|'')*+')
    | (?P<double_quoted>"(?:[^"]++|"")*+")
    | (?P<backticked>`(?:[^`]++|``)*+`)
    | (?P<number>(?:[0-9]+\.?[0-9]*|(?<![\w`"\])])\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<word>[^\W\d][\w$]*)
    | (?P<variable>\$\w+)
    | (?P<symbol><=>|!?~~?\*?|->>?|<=|>=|<>|!=|==|=>|\|\||&&|::|<<|>>|@>|<@|.)
    """,
    re.VERBOSE | re.DOTALL,
)
_KINDS = {kind.value: kind for kind in Kind}


def scan(text: str) -> Iterator[Token]:
    return (Token(_KINDS[found.lastgroup], found[0]) for found in _TOKEN.finditer(text) if found.lastgroup)


def folded(name: str) -> str:
    """A name as DataFusion reads it: without its quotes if it has any, and otherwise in lower case."""
    return name[1:-1].replace(name[0] * 2, name[0]) if name[:1] in ('"', "`", "'") else name.lower()


def is_query(group: Group) -> bool:
    match group.items:
        case [Group() as first]:
            return is_query(first)
        case [Group() as first, second, *_]:
            return is_query(first) and word(second) in ("UNION", "EXCEPT", "INTERSECT", "ORDER", "LIMIT")
        case [first, second, *_]:
            return word(first) in ("SELECT", "WITH", "FROM") or (word(first) == "VALUES" and isinstance(second, Group))
    return False


class Engine(Protocol):
    parameters: Mapping[str, pa.Scalar]

    def describe(self, query: str) -> pa.Schema | None:
        """The query's schema, or None if the query cannot be planned on its own."""

    def result_type(self, call: str, arguments: Sequence[pa.DataType]) -> pa.DataType: ...


@dataclass
class QueryScope(Scope):
    engine: Engine
    read_subquery: Callable[["QueryScope", Group], Subquery]
    tables: dict[str, Columns]  # the sources, and the CTEs that can be seen from here
    heads: tuple[str, ...] = ()  # the WITH clauses around it
    outer: "QueryScope | None" = None
    relations: list[tuple[str, Columns]] = field(default_factory=list)  # the FROM clause's relations, by alias
    aliases: dict[str, Term] = field(default_factory=dict)
    keys: set[str] = field(default_factory=set)  # the text of each GROUP BY expression
    lookups: int = 0  # counts the column lookups that reach this scope, to detect correlated subqueries

    def inner(self) -> "QueryScope":
        return QueryScope(self.engine, self.read_subquery, self.tables, self.heads, self)

    def describe(self, query: str) -> list[tuple[str, pa.DataType]]:
        for head in reversed(self.heads):
            query = f"{head}SELECT * FROM ({query})"
        return [(each.name, each.type) for each in self.engine.describe(query) or ()]

    def column(self, path: Sequence[Token]) -> pa.DataType:
        self.lookups += 1
        names = [folded(token.text) for token in path]
        for start in (1, 0) if len(names) > 1 else (0,):
            for alias, columns in self.relations:
                for name, kind in columns() if not start or alias == names[0] else ():
                    if name == names[start]:
                        return field_type(kind, names[start + 1 :])
        if len(names) == 1 and names[0] in self.aliases:
            return self.aliases[names[0]].type
        return self.outer.column(path) if self.outer else pa.null()

    def result_type(self, call: str, arguments: Sequence[pa.DataType]) -> pa.DataType:
        return self.engine.result_type(call, arguments)

    def subquery(self, group: Group) -> Subquery | None:
        return self.read_subquery(self, group) if is_query(group) else None

    def finished(self, term: Term) -> Term:
        return Term(term.text, term.kind, term.level) if self.keys and term.text in self.keys else term

    def variable(self, token: Token) -> Term:
        """The term for a parameter, which is treated like a literal of the same value."""
        if (value := self.engine.parameters.get(token.text[1:])) is None:
            return Term(token.text)
        kind = value.type
        if not value.is_valid:
            return literals.null() if pa.types.is_null(kind) else Term(token.text, kind, is_null=True)
        term = Term(token.text, kind, is_fixed=pa.types.is_boolean(kind) or is_binary(kind))
        if pa.types.is_floating(kind):
            number = Decimal(repr(value.as_py()))
            return literals.number(repr(value.as_py())) if number.is_finite() else literals.as_float(number, kind)
        if is_text(kind) or literals.is_exact(kind):
            return replace(term, constant=value.as_py() if is_text(kind) else Decimal(value.as_py()))
        if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
            seconds = Fraction(value.value, literals.PER_SECOND[kind.unit])
            return replace(term, constant=Moment(seconds, has_offset=bool(getattr(kind, "tz", None))))
        return replace(term, constant=Moment(Fraction(value.value * 86_400))) if pa.types.is_date32(kind) else term
