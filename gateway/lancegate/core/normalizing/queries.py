"""Normalizes every expression of a SQL query, and the set operations that DataFusion counts wrongly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import pyarrow as pa

from lancegate.core.expressions.tokens import Group, Item, Kind, Token, nested, word
from lancegate.core.normalizing import conditions, literals
from lancegate.core.normalizing.cursor import UnreadableError, listed, verbatim
from lancegate.core.normalizing.functions import spaced
from lancegate.core.normalizing.parser import Parser, read
from lancegate.core.normalizing.query_parts import (
    ENDINGS,
    Body,
    clause_starts,
    columns_of,
    counting_repeats,
    meant_by,
    read_ending,
    read_output,
    read_values,
)
from lancegate.core.normalizing.query_scopes import Columns, Engine, QueryScope, folded, is_query, scan
from lancegate.core.normalizing.terms import Subquery, Term

_SET_OPERATORS = ("UNION", "EXCEPT", "INTERSECT")
_CLAUSES = ("FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY")
_JOIN_WORDS = {",", "JOIN", "INNER", "LEFT", "RIGHT", "FULL", "OUTER", "CROSS", "NATURAL", "SEMI", "ANTI", "LATERAL"}
_ROWS = '"lancegate rows"'
_VALUE = '"lancegate value"'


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


def _subquery(outer: QueryScope, group: Group) -> Subquery:
    lookups = outer.lookups
    body = _query(outer, group.items)
    columns, text = columns_of(outer.inner(), body), f"({body.write()})"
    is_correlated = outer.lookups > lookups

    def kind() -> pa.DataType:
        return columns()[0][1] if columns() else pa.null()

    def around(output: str, where: str | None) -> str:
        return f"(SELECT {output} FROM {text} AS {_ROWS}({_VALUE}){f' WHERE {where}' if where else ''})"

    # DataFusion cannot resolve an outer column from inside a derived table.
    if is_correlated and body.reselect and len(body.rows[0]) == 1:
        return Subquery(text, kind, value=body.rows[0][0].term, select=body.reselect, is_correlated=True)
    return Subquery(text, kind, value=Term(_VALUE, kind), select=around, is_correlated=is_correlated)


def _query(outer: QueryScope, items: Sequence[Item], storing: Sequence[pa.DataType | None] = ()) -> Body:
    scope = outer.inner()
    parser = Parser(scope, items)
    head = _with(scope, parser) if parser.accept("WITH") else ""
    items = items[parser.position :]
    end = next(iter(clause_starts(items, ENDINGS)), len(items))
    body = _set_operations(scope, items[:end], storing)
    for row in body.rows if body.is_listed else ():
        for output, kind in zip(row, storing, strict=False):
            output.set(output.term if kind is None else literals.stored(output.term, kind))
    for outputs in zip(*body.rows, strict=False) if body.is_listed else ():
        terms = [literals.undiminished(output.term) for output in outputs]
        for output, term in zip(outputs, literals.alike(terms) if len(terms) > 1 else terms, strict=True):
            output.set(term)
    ending = read_ending(scope, body, items[end:])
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
        if is_recursive and (unions := clause_starts(group.items, ["UNION"])):
            scope.tables = scope.tables | {name: columns_of(before, _query(before, group.items[: unions[0]]), names)}
        body = _query(scope, group.items)
        texts.append(f"{title} ({body.write()})")
        if not (is_recursive and unions):
            scope.tables = scope.tables | {name: columns_of(before, body, names)}
        scope.heads = scope.heads[: len(scope.heads) - bool(head)]
        head = f"WITH {'RECURSIVE ' * is_recursive}{', '.join(texts)} "
        scope.heads = (*scope.heads, head)
    return head


def _set_operations(scope: QueryScope, items: Sequence[Item], storing: Sequence[pa.DataType | None]) -> Body:
    places = clause_starts(items, _SET_OPERATORS)
    if not places:
        return _operand(scope, items, storing)
    # INTERSECT binds more tightly than UNION and EXCEPT, and all three are left-associative.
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
            return counting_repeats(scope, operator, left, right)
        return f"{left.write()} {verbatim(items[place:end])} {right.write()}"

    return Body(write, left.rows + right.rows, left.is_listed and right.is_listed and not is_by_name)


def _operand(scope: QueryScope, items: Sequence[Item], storing: Sequence[pa.DataType | None]) -> Body:
    match items:
        case [Group(inner, "()")]:
            body = _query(scope, inner, storing)
            return replace(body, write=lambda: f"({body.write()})")
        case [first, *rest] if word(first) == "VALUES":
            return read_values(scope.inner(), rest)
        case [first, *_] if word(first) in ("SELECT", "FROM"):
            return _select(scope.inner(), items)
    raise UnreadableError


def _select(scope: QueryScope, items: Sequence[Item]) -> Body:
    places = sorted({0, *clause_starts(items, _CLAUSES)})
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
    outputs = [read_output(scope, cell) for cell in cells]
    scope.aliases = {folded(each.alias): each.term for each in outputs if each.alias}
    if "GROUP" in clauses:
        keys = Parser(scope, clauses["GROUP"]).pieces()
        texts["GROUP"] = spaced(keys)
        # DataFusion matches outputs to GROUP BY keys by their form, so a key must be written the same way in both.
        terms = [meant_by(key, outputs) for key in keys if isinstance(key, Term)]
        terms += [each.term for each in outputs] * ("ALL" in keys)
        terms += _in_sets(scope, clauses["GROUP"])
        scope.keys = {term.text for term in terms if term.column is None and term.constant is None}
        outputs = [read_output(scope, cell) for cell in cells] if scope.keys else outputs
    for name in ("HAVING", "QUALIFY"):
        if name in clauses:
            texts[name] = conditions.as_filter(conditions.truth(read(scope, clauses[name])))
    if "WINDOW" in clauses:
        windows = (f"{verbatim(each[:2])} {Parser(scope, each[2:]).window()}" for each in listed(clauses["WINDOW"]))
        texts["WINDOW"] = ", ".join(windows)

    def write(selected: str, where: str | None = None) -> str:
        given = texts | {"WHERE": f"({texts.get('WHERE', 'true')}) AND {where}"} if where else texts
        return f"SELECT {head}{selected}" + "".join(f" {name} {given[name]}" for name in _CLAUSES if name in given)

    is_listed = not any(each.is_star for each in outputs)
    body = Body(
        lambda: write(", ".join(each.text(number) for number, each in enumerate(outputs, 1))),
        [outputs],
        is_listed,
        scope,
        is_distinct,
    )
    return replace(body, reselect=lambda output, where: f"({write(output, where)})") if is_listed else body


def _in_sets(scope: QueryScope, items: Sequence[Item]) -> list[Term]:
    """The keys inside ROLLUP, CUBE and GROUPING SETS."""
    sets = (item for before, item in pairwise(items) if word(before) in ("ROLLUP", "CUBE", "SETS"))
    keys = [key for group in sets if isinstance(group, Group) for key in Parser(scope, group.items).pieces()]
    return [each for key in keys if isinstance(key, Term) for each in key.fields or [key]]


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
        body = Body(lambda: f"SELECT * FROM {text}", is_listed=False)
    else:
        text, body, name = item.text, None, folded(item.text)
    start = parser.position
    is_named = parser.accept("AS") or (parser.next and parser.word() not in {*_JOIN_WORDS, "ON", "USING"})
    alias, names = (folded(verbatim([parser.take()])), parser.group()) if is_named else (name, None)
    if names and name:
        body = Body(lambda: f"SELECT * FROM {text}", is_listed=False)
    columns = columns_of(scope.inner(), body, names) if body else scope.tables.get(name, list)
    scope.relations.append((alias, columns))
    return f"{text} {verbatim(parser.items[start : parser.position])}"
