"""The parts of a query that can contain a subquery only inside an expression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import pyarrow as pa

from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name
from lancegate.core.expressions.tokens import Group, Item, Kind, Token, word
from lancegate.core.normalizing import conditions
from lancegate.core.normalizing.cursor import UnreadableError, listed, verbatim
from lancegate.core.normalizing.parser import NAMES, Parser, read
from lancegate.core.normalizing.query_scopes import Columns, QueryScope, folded, is_query
from lancegate.core.normalizing.terms import Term

ENDINGS = ("ORDER", "LIMIT", "OFFSET", "FETCH")

# After these, a word is a name or a value, and starts no clause.
_BEFORE_VALUE = {"SELECT", "AS", "BY", "WHERE", "HAVING", "ON", "AND", "OR", "NOT", "WHEN", "THEN", "ELSE", "DISTINCT"}
_REPEAT = '"lancegate repeat"'


@dataclass
class Output:
    term: Term
    alias: str | None = None  # as it is written
    is_star: bool = False

    @property
    def name(self) -> str | None:
        return self.alias or self.term.column

    def set(self, term: Term) -> None:
        if term.text != self.term.text:
            self.alias, self.term = self.name, term

    def text(self, number: int) -> str:
        """The output's SQL. An ``arrow_cast`` gets an alias, as DataFusion cannot sort by its default name."""
        if self.alias is None and (self.is_star or "arrow_cast(" not in self.term.text):
            return self.term.text
        return f"{self.term.text} AS {self.alias or quote_name(f'output {number}')}"


@dataclass
class Body:
    """A query, whose text can wait until the types of its outputs are known."""

    write: Callable[[], str]
    rows: list[list[Output]] = field(default_factory=list)  # the outputs of each SELECT or row of VALUES
    is_listed: bool = True  # whether ``rows`` lists every column, which a ``*`` or BY NAME prevents
    scope: QueryScope | None = None  # set if the query is a single SELECT
    is_distinct: bool = False
    reselect: Callable[[str, str | None], str] | None = None  # as ``Subquery.select``, if it is a plain SELECT


def columns_of(scope: QueryScope, body: Body, names: Group | None = None) -> Columns:
    @cache
    def columns() -> list[tuple[str, pa.DataType]]:
        if body.is_listed and len(body.rows) == 1 and (scope.outer or all(each.name for each in body.rows[0])):
            found = [(folded(each.name or ""), each.term.type) for each in body.rows[0]]
        else:
            found = scope.describe(body.write())
        given = [folded(verbatim(each)) for each in listed(names.items)] if names else []
        return [*zip(given, (kind for _, kind in found), strict=False), *found[len(given) :]]

    return columns


def clause_starts(items: Sequence[Item], words: Sequence[str]) -> list[int]:
    """Where these words start a clause."""
    places = []
    for place, item in enumerate(items):
        if word(item) in words:
            before = items[place - 1] if place else Group([])
            after = items[place + 1] if place + 1 < len(items) else None
            is_sign = isinstance(before, Token) and before.kind is Kind.SYMBOL and before.text != "*"
            if after is None or word(after) in (".", ",") or word(before) in _BEFORE_VALUE:
                continue
            if is_sign and (word(item) != "FROM" or word(before) != ","):
                continue
            if word(item) in ("GROUP", "ORDER") and word(after) != "BY":
                continue
            if word(item) == "EXCEPT" and word(before) == "*" and isinstance(after, Group) and not is_query(after):
                continue
            places.append(place)
    return places


def counting_repeats(scope: QueryScope, operator: str, left: Body, right: Body) -> str:
    """SQL for INTERSECT ALL or EXCEPT ALL. DataFusion does not count duplicates, so each is numbered to be distinct."""
    if left.is_listed:
        names = [each.name or quote_name(f"output {number}") for number, each in enumerate(left.rows[0], 1)]
    else:
        names = [quote_name(name) for name, _ in scope.describe(left.write())]
    if not names:
        raise InvalidInput(f"{operator} ALL needs its columns by name here, and not as *.")
    columns = [f"c{number}" for number in range(len(names))]

    def numbered(body: Body) -> str:
        terms = [Term(name, kind) for name, (_, kind) in zip(columns, columns_of(scope.inner(), body)(), strict=False)]
        keys = ", ".join([conditions.unsigned_zero(term).text for term in terms] or columns)
        rows = f"({body.write()}) AS side({', '.join(columns)})"
        return f"SELECT *, row_number() OVER (PARTITION BY {keys}) AS {_REPEAT} FROM {rows}"

    outputs = ", ".join(f"{column} AS {name}" for column, name in zip(columns, names, strict=True))
    return f"SELECT {outputs} FROM ({numbered(left)} {operator} {numbered(right)}) AS counted"


def read_values(scope: QueryScope, items: Sequence[Item]) -> Body:
    groups = [item for item in items if isinstance(item, Group)]
    if 2 * len(groups) != len(items) + 1:
        raise UnreadableError
    rows = [[Output(read(scope, cell)) for cell in listed(group.items)] for group in groups]
    return Body(lambda: "VALUES " + ", ".join(f"({', '.join(each.term.text for each in row)})" for row in rows), rows)


def meant_by(key: Term, outputs: Sequence[Output]) -> Term:
    """What a key of GROUP BY or ORDER BY stands for, which may be an output's number or name."""
    if key.text.isdigit() and 0 < int(key.text) <= len(outputs):
        return outputs[int(key.text) - 1].term
    named = (each.term for each in outputs if each.alias and key.column and folded(each.alias) == folded(key.text))
    return next(named, key)


def _is_star(cell: Sequence[Item]) -> bool:
    return any(word(item) == "*" and (not place or word(cell[place - 1]) == ".") for place, item in enumerate(cell))


def read_output(scope: QueryScope, cell: Sequence[Item]) -> Output:
    if _is_star(cell):
        match cell:
            case [*start, Group() as replaced] if word(start[-1]) == "REPLACE":
                return Output(
                    Term(f"{verbatim(start)} {Parser(scope, [replaced]).window(is_order=False)}"), is_star=True
                )
        return Output(Term(verbatim(cell)), is_star=True)
    parser = Parser(scope, cell)
    term = parser.expression()
    parser.accept("AS")
    match cell[parser.position :]:
        case []:
            return Output(term)
        case [Token(kind, alias)] if kind in (*NAMES, Kind.STRING):
            return Output(term, alias)
    raise UnreadableError


def read_ending(scope: QueryScope, body: Body, items: Sequence[Item]) -> str:
    """ORDER BY and LIMIT. Where a later key breaks ties, -0.0 must tie with 0.0."""
    if not items or word(items[0]) != "ORDER":
        return f" {verbatim(items)}" if items else ""
    end = next(iter(clause_starts(items, ENDINGS[1:])), len(items))
    keys, texts = listed(items[2:end]), []
    outputs = body.rows[0] if body.scope and body.is_listed else []
    if body.scope is None:
        scope = scope.inner()
        scope.relations.append(("", columns_of(scope.inner(), body)))
    for number, key in enumerate(keys, 1):
        parser = Parser(body.scope or scope, key)
        term = parser.expression()
        meant = meant_by(term, outputs)
        is_float = number < len(keys) and meant.constant is None and pa.types.is_floating(meant.type)
        if is_float and not (body.is_distinct or meant.exact):
            term = conditions.unsigned_zero(replace(term, kind=meant.type) if term.column else meant)
        elif same := [place for place, each in enumerate(outputs, 1) if each.term.text == term.text]:
            term = term if term.column or term.constant is not None else Term(str(same[0]))
        texts.append(f"{term.text} {verbatim(key[parser.position :])}")
    return f" ORDER BY {', '.join(texts)} {verbatim(items[end:])}"
