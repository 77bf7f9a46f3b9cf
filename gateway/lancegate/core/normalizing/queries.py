"""Normalizes every expression of a SQL query, and the set operations that DataFusion counts wrongly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import pyarrow as pa

from lancegate.core.errors import InvalidInput
from lancegate.core.normalizing import conditions, literals
from lancegate.core.normalizing.functions import spaced
from lancegate.core.normalizing.parser import NAMES, Parser, UnreadableError, listed, read, verbatim
from lancegate.core.normalizing.query_scopes import Columns, Engine, QueryScope, folded, is_query, quoted, scan
from lancegate.core.normalizing.terms import Subquery, Term
from lancegate.core.tokens import Group, Item, Kind, Token, nested, word

_SET_OPERATORS = ("UNION", "EXCEPT", "INTERSECT")
_CLAUSES = ("FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY")
_ENDINGS = ("ORDER", "LIMIT", "OFFSET", "FETCH")
_JOIN_WORDS = {",", "JOIN", "INNER", "LEFT", "RIGHT", "FULL", "OUTER", "CROSS", "NATURAL", "SEMI", "ANTI", "LATERAL"}
# After these, a word is a name or a value, and starts no clause.
_BEFORE_VALUE = {"SELECT", "AS", "BY", "WHERE", "HAVING", "ON", "AND", "OR", "NOT", "WHEN", "THEN", "ELSE", "DISTINCT"}
_ROWS = '"lancegate rows"'
_VALUE = '"lancegate value"'
_REPEAT = '"lancegate repeat"'


@dataclass
class _Output:
    term: Term
    alias: str | None = None  # as it is written

    @property
    def name(self) -> str | None:
        return self.alias or self.term.column

    def set(self, term: Term) -> None:
        if term.text != self.term.text:
            self.alias, self.term = self.name, term

    @property
    def text(self) -> str:
        return self.term.text if self.alias is None else f"{self.term.text} AS {self.alias}"


@dataclass
class _Body:
    """A query, whose text can wait until the types of its outputs are settled."""

    write: Callable[[], str]
    rows: list[list[_Output]] = field(default_factory=list)  # of each SELECT or row of VALUES. None has a ``*``.
    is_listed: bool = True  # false if any has a ``*``
    scope: QueryScope | None = None  # of a lone SELECT
    is_distinct: bool = False
    reselect: Callable[[str, str | None], str] | None = None  # as ``Subquery.select``, if it is a plain SELECT


def normalized(
    text: str, engine: Engine, sources: Mapping[str, pa.Schema], storing: Sequence[pa.DataType | None] = ()
) -> tuple[str, bool]:
    """The query's text, and whether DataFusion names some output after its expression.

    ``storing`` holds the types of the columns that the outputs are for.
    """
    tables = {name: _given(schema) for name, schema in sources.items()}
    body = _query(QueryScope(engine, _subquery, tables), nested(scan(text)), storing)
    return body.write(), not body.is_listed or any(each.name is None for row in body.rows[:1] for each in row)


def _given(schema: pa.Schema) -> Columns:
    return cache(lambda: [(each.name, each.type) for each in schema])


def _columns(scope: QueryScope, body: _Body, names: Group | None = None) -> Columns:
    @cache
    def columns() -> list[tuple[str, pa.DataType]]:
        if body.is_listed and len(body.rows) == 1 and (scope.outer or all(each.name for each in body.rows[0])):
            found = [(folded(each.name or ""), each.term.type) for each in body.rows[0]]
        else:
            found = scope.describe(body.write())
        given = [folded(verbatim(each)) for each in listed(names.items)] if names else []
        return [*zip(given, (kind for _, kind in found), strict=False), *found[len(given) :]]

    return columns


def _subquery(outer: QueryScope, group: Group) -> Subquery:
    lookups = outer.lookups
    body = _query(outer, group.items)
    columns, text = _columns(outer.inner(), body), f"({body.write()})"
    is_correlated = outer.lookups > lookups

    def kind() -> pa.DataType:
        return columns()[0][1] if columns() else pa.null()

    def around(output: str, where: str | None) -> str:
        return f"(SELECT {output} FROM {text} AS {_ROWS}({_VALUE}){f' WHERE {where}' if where else ''})"

    # DataFusion cannot carry an outer column through a table in brackets.
    if is_correlated and body.reselect and len(body.rows[0]) == 1:
        return Subquery(text, kind, value=body.rows[0][0].term, select=body.reselect, is_correlated=True)
    return Subquery(text, kind, value=Term(_VALUE, kind), select=around, is_correlated=is_correlated)


def _places(items: Sequence[Item], words: Sequence[str]) -> list[int]:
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


def _query(outer: QueryScope, items: Sequence[Item], storing: Sequence[pa.DataType | None] = ()) -> _Body:
    scope = outer.inner()
    parser = Parser(scope, items)
    head = _with(scope, parser) if parser.accept("WITH") else ""
    items = items[parser.position :]
    end = next(iter(_places(items, _ENDINGS)), len(items))
    body = _set_operations(scope, items[:end], storing)
    for row in body.rows if body.is_listed else ():
        for output, kind in zip(row, storing, strict=False):
            output.set(output.term if kind is None else literals.stored(output.term, kind))
    for outputs in zip(*body.rows, strict=False) if body.is_listed else ():
        terms = [literals.undiminished(output.term) for output in outputs]
        for output, term in zip(outputs, literals.alike(terms) if len(terms) > 1 else terms, strict=True):
            output.set(term)
    ending = _ending(scope, body, items[end:])
    reselect = None if head or ending else body.reselect
    return replace(body, write=lambda: f"{head}{body.write()}{ending}", scope=None, reselect=reselect)


def _with(scope: QueryScope, parser: Parser) -> str:
    is_recursive = parser.accept("RECURSIVE")
    texts: list[str] = []
    head = ""
    while not texts or parser.accept(","):
        start = parser.position
        name, names = folded(verbatim([parser.take()])), parser.group()
        parser.expect("AS")
        _ = parser.accept("MATERIALIZED") or parser.accept("NOT", "MATERIALIZED")
        title = verbatim(parser.items[start : parser.position])
        if (group := parser.group()) is None:
            raise UnreadableError
        before = scope.inner()
        if is_recursive and (unions := _places(group.items, ["UNION"])):
            scope.tables = scope.tables | {name: _columns(before, _query(before, group.items[: unions[0]]), names)}
        body = _query(scope, group.items)
        texts.append(f"{title} ({body.write()})")
        if not (is_recursive and unions):
            scope.tables = scope.tables | {name: _columns(before, body, names)}
        scope.heads = scope.heads[: len(scope.heads) - bool(head)]
        head = f"WITH {'RECURSIVE ' * is_recursive}{', '.join(texts)} "
        scope.heads = (*scope.heads, head)
    return head


def _set_operations(scope: QueryScope, items: Sequence[Item], storing: Sequence[pa.DataType | None]) -> _Body:
    places = _places(items, _SET_OPERATORS)
    if not places:
        return _operand(scope, items, storing)
    # INTERSECT binds more tightly than the others, and each of them to the left.
    place = next((each for each in reversed(places) if word(items[each]) != "INTERSECT"), places[-1])
    parser = Parser(scope, items[place + 1 :])
    operator, is_all = word(items[place]), parser.accept("ALL")
    parser.accept("DISTINCT")
    is_by_name = parser.accept("BY", "NAME")
    end = place + 1 + parser.position
    kept = storing if operator == "UNION" and not is_by_name else ()
    left, right = _set_operations(scope, items[:place], kept), _set_operations(scope, items[end:], kept)

    def write() -> str:
        if is_all and operator != "UNION":
            return _counting_repeats(scope, operator, left, right)
        return f"{left.write()} {verbatim(items[place:end])} {right.write()}"

    return _Body(write, left.rows + right.rows, left.is_listed and right.is_listed and not is_by_name)


def _counting_repeats(scope: QueryScope, operator: str, left: _Body, right: _Body) -> str:
    """DataFusion takes no count of repeated rows. Once each repeat has a number, no row is repeated."""
    if left.is_listed:
        names = [each.name or quoted(f"column{number}") for number, each in enumerate(left.rows[0], 1)]
    else:
        names = [quoted(name) for name, _ in scope.describe(left.write())]
    if not names:
        raise InvalidInput(f"{operator} ALL needs its columns by name here, and not as *.")
    columns = [f"c{number}" for number in range(len(names))]

    def numbered(body: _Body) -> str:
        terms = [Term(name, kind) for name, (_, kind) in zip(columns, _columns(scope.inner(), body)(), strict=False)]
        keys = ", ".join([conditions.unsigned_zero(term).text for term in terms] or columns)
        rows = f"({body.write()}) AS side({', '.join(columns)})"
        return f"SELECT *, row_number() OVER (PARTITION BY {keys}) AS {_REPEAT} FROM {rows}"

    outputs = ", ".join(f"{column} AS {name}" for column, name in zip(columns, names, strict=True))
    return f"SELECT {outputs} FROM ({numbered(left)} {operator} {numbered(right)}) AS counted"


def _operand(scope: QueryScope, items: Sequence[Item], storing: Sequence[pa.DataType | None]) -> _Body:
    match items:
        case [Group(inner, "()")]:
            body = _query(scope, inner, storing)
            return replace(body, write=lambda: f"({body.write()})")
        case [first, *rest] if word(first) == "VALUES":
            return _values(scope.inner(), rest)
        case [first, *_] if word(first) in ("SELECT", "FROM"):
            return _select(scope.inner(), items)
    raise UnreadableError


def _values(scope: QueryScope, items: Sequence[Item]) -> _Body:
    groups = [item for item in items if isinstance(item, Group)]
    if 2 * len(groups) != len(items) + 1:
        raise UnreadableError
    rows = [[_Output(read(scope, cell)) for cell in listed(group.items)] for group in groups]
    return _Body(lambda: "VALUES " + ", ".join(f"({', '.join(each.term.text for each in row)})" for row in rows), rows)


def _select(scope: QueryScope, items: Sequence[Item]) -> _Body:
    places = sorted({0, *_places(items, _CLAUSES)})
    if word(items[0]) == "FROM":
        places = sorted({*places, *(place for place, item in enumerate(items) if word(item) == "SELECT")})
    clauses = {word(items[a]): items[a + 1 : b] for a, b in zip(places, [*places[1:], len(items)], strict=True)}
    if len(clauses) < len(places):
        raise UnreadableError
    texts = {"FROM": _from(scope, clauses["FROM"])} if "FROM" in clauses else {}
    if "WHERE" in clauses:
        texts["WHERE"] = conditions.as_filter(conditions.truth(read(scope, clauses["WHERE"])))
    parser = Parser(scope, clauses.get("SELECT", [Token(Kind.SYMBOL, "*")]))
    is_distinct = parser.accept("DISTINCT")
    head = f"DISTINCT ON {parser.window(is_order=False)} " if parser.accept("ON") else "DISTINCT " * is_distinct
    parser.accept("ALL")
    cells = [cell for cell in listed(parser.items[parser.position :]) if cell]
    outputs = [_output(scope, cell) for cell in cells]
    scope.aliases = {folded(each.alias): each.term for each in outputs if each.alias}
    if "GROUP" in clauses:
        keys = Parser(scope, clauses["GROUP"]).pieces()
        texts["GROUP"] = spaced([key if isinstance(key, str) else key.text for key in keys])
        # DataFusion finds a key in an output by its form, so no other form of it may be written there.
        terms = [_meant(key, outputs) for key in keys if isinstance(key, Term)]
        terms += [each.term for each in outputs] * ("ALL" in keys)
        scope.keys = {term.text for term in terms if term.column is None and term.constant is None}
        outputs = [_output(scope, cell) for cell in cells] if scope.keys else outputs
    for name in ("HAVING", "QUALIFY"):
        if name in clauses:
            texts[name] = conditions.as_filter(conditions.truth(read(scope, clauses[name])))
    if "WINDOW" in clauses:
        windows = (f"{verbatim(each[:2])} {Parser(scope, each[2:]).window()}" for each in listed(clauses["WINDOW"]))
        texts["WINDOW"] = ", ".join(windows)

    def write(selected: str, where: str | None = None) -> str:
        given = texts | {"WHERE": f"({texts.get('WHERE', 'true')}) AND {where}"} if where else texts
        return f"SELECT {head}{selected}" + "".join(f" {name} {given[name]}" for name in _CLAUSES if name in given)

    is_listed = not any(map(_is_star, cells))
    body = _Body(lambda: write(", ".join(each.text for each in outputs)), [outputs], is_listed, scope, is_distinct)
    return replace(body, reselect=lambda output, where: f"({write(output, where)})") if is_listed else body


def _meant(key: Term, outputs: Sequence[_Output]) -> Term:
    """What a key of GROUP BY or ORDER BY stands for, which may be an output's number or name."""
    if key.text.isdigit() and 0 < int(key.text) <= len(outputs):
        return outputs[int(key.text) - 1].term
    named = (each.term for each in outputs if each.alias and key.column and folded(each.alias) == folded(key.text))
    return next(named, key)


def _is_star(cell: Sequence[Item]) -> bool:
    return any(word(item) == "*" and (not place or word(cell[place - 1]) == ".") for place, item in enumerate(cell))


def _output(scope: QueryScope, cell: Sequence[Item]) -> _Output:
    if _is_star(cell):
        return _Output(Term(verbatim(cell)))
    parser = Parser(scope, cell)
    term = parser.expression()
    parser.accept("AS")
    match cell[parser.position :]:
        case []:
            return _Output(term)
        case [Token(kind, alias)] if kind in (*NAMES, Kind.STRING):
            return _Output(term, alias)
    raise UnreadableError


def _from(scope: QueryScope, items: Sequence[Item]) -> str:
    parser, texts = Parser(scope, items), []
    while parser.next is not None:
        if parser.word() in _JOIN_WORDS:
            texts.append(word(parser.take()))
        elif parser.accept("ON"):
            texts.append(f"ON {conditions.as_filter(conditions.truth(parser.expression()))}")
        elif parser.accept("USING"):
            texts.append(f"USING {verbatim([parser.take()])}")
        else:
            texts.append(_relation(scope, parser))
    return " ".join(texts)


def _relation(scope: QueryScope, parser: Parser) -> str:
    item, name = parser.take(), ""
    if isinstance(item, Group) and not is_query(item):
        text, body = f"({_from(scope, item.items)})", None
    elif isinstance(item, Group):
        body = _query(scope, item.items)
        text = f"({body.write()})"
    elif arguments := parser.group():
        text = item.text + Parser(scope, [arguments]).window(is_order=False)
        body = _Body(lambda: f"SELECT * FROM {text}", is_listed=False)
    else:
        text, body, name = item.text, None, folded(item.text)
    start = parser.position
    is_named = parser.accept("AS") or (parser.next and parser.word() not in {*_JOIN_WORDS, "ON", "USING"})
    alias, names = (folded(verbatim([parser.take()])), parser.group()) if is_named else (name, None)
    if names and name:
        body = _Body(lambda: f"SELECT * FROM {text}", is_listed=False)
    columns = _columns(scope.inner(), body, names) if body else scope.tables.get(name, list)
    scope.relations.append((alias, columns))
    return f"{text} {verbatim(parser.items[start : parser.position])}"


def _ending(scope: QueryScope, body: _Body, items: Sequence[Item]) -> str:
    """ORDER BY and LIMIT. Where a later key breaks ties, -0.0 must tie with 0.0."""
    if not items or word(items[0]) != "ORDER":
        return f" {verbatim(items)}" if items else ""
    end = next(iter(_places(items, _ENDINGS[1:])), len(items))
    keys, texts = listed(items[2:end]), []
    if body.scope is None:
        scope = scope.inner()
        scope.relations.append(("", _columns(scope.inner(), body)))
    for number, key in enumerate(keys, 1):
        parser = Parser(body.scope or scope, key)
        term = parser.expression()
        if number < len(keys) and body.is_listed and not body.is_distinct:
            meant = _meant(term, body.rows[0]) if body.scope else term
            is_float = pa.types.is_floating(meant.type) and meant.constant is None and not meant.exact
            term = (
                conditions.unsigned_zero(meant if term.constant else replace(term, kind=meant.type))
                if is_float
                else term
            )
        elif number < len(keys) and not body.is_distinct and term.constant is None:
            term = conditions.unsigned_zero(term)
        texts.append(f"{term.text} {verbatim(key[parser.position :])}")
    return f" ORDER BY {', '.join(texts)} {verbatim(items[end:])}"
