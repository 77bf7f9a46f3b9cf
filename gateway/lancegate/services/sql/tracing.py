"""Traces each output of a planned query to the columns that its values come from.

Only values count: what merely picks or orders the rows, as a WHERE or a join does, is the source of none. Where the
query's form leaves a doubt, an output comes from every column that it might.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from lancegate.core.searches import DISTANCE, RELEVANCE, SCORE
from lancegate.door.people.carrying import Flow
from lancegate.services.sql.queries import Mention, Select, folded

Flows = frozenset[Flow]
_NONE: Flows = frozenset()
_KEYWORDS = ("SESSION_USER", "CURRENT_CATALOG", "CURRENT_DATABASE", "CURRENT_SCHEMA")


class _UnknownFormError(Exception):
    pass


def _joined(flows: Iterable[Flows]) -> Flows:
    return _NONE.union(*flows)


def _computed(flows: Flows) -> Flows:
    return frozenset(replace(each, is_copy=False) for each in flows)


@dataclass(frozen=True)
class _Relation:
    columns: Sequence[tuple[str | None, Flows]]  # the name is None for an expression with no alias
    is_ordered: bool = True  # whether DataFusion has these very columns, in this order

    @property
    def flows(self) -> Flows:
        return _joined(flows for _, flows in self.columns)

    def called(self, name: str) -> list[Flows]:
        return [flows for own, flows in self.columns if own is not None and own.casefold() == name.casefold()]

    def fits(self, count: int) -> bool:
        return self.is_ordered and len(self.columns) == count

    def renamed(self, names: Sequence[str]) -> "_Relation":
        if self.fits(len(names)):
            return _Relation([(name, flows) for name, (_, flows) in zip(names, self.columns, strict=True)])
        return _Relation([(name, _computed(self.flows)) for name in names], is_ordered=False)


_Scope = Sequence[tuple[str, _Relation]]  # what a FROM clause gives, by alias
_Ctes = Mapping[str, _Relation]


def trace(query: Select, names: Sequence[str]) -> list[Flows]:
    """The source columns of each output of the query. ``names`` are the outputs' names in its plan."""
    if not query.mentions:
        return [_NONE] * len(names)
    found = _Tracer(query).relation()
    if found.fits(len(names)):
        return [flows for _, flows in found.columns]
    unnamed = _joined(flows for name, flows in found.columns if name is None)
    return [_joined([*same, unnamed]) if (same := found.called(name)) else _computed(found.flows) for name in names]


class _Tracer:
    def __init__(self, query: Select) -> None:
        self._tree = query.tree
        self._mentions = {id(each.node): _of_mention(each) for each in query.mentions}

    def relation(self) -> _Relation:
        try:
            return self._query(self._tree, [], {})
        except _UnknownFormError:
            return _Relation([(None, _computed(_joined(each.flows for each in self._mentions.values())))], False)

    def _query(self, node: exp.Expr, outer: list[_Scope], ctes: _Ctes) -> _Relation:
        if clause := node.args.get("with_"):
            if clause.args.get("recursive"):
                raise _UnknownFormError
            for cte in clause.expressions:
                ctes = {**ctes, folded(cte.args["alias"].this): _aliased(cte, self._query(cte.this, outer, ctes))}
        if isinstance(node, exp.Subquery | exp.Paren) and not node.args.get("joins"):
            return self._query(node.this, outer, ctes)
        if isinstance(node, exp.SetOperation):
            return _combined(node, self._query(node.this, outer, ctes), self._query(node.expression, outer, ctes))
        if isinstance(node, exp.Values):
            rows = (row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions)
            cells = enumerate(zip(*rows, strict=False), 1)
            return _Relation([(f"column{n}", _joined(self._value(c, outer, ctes) for c in some)) for n, some in cells])
        if not isinstance(node, exp.Select) or node.args.get("laterals"):
            raise _UnknownFormError
        joins = node.args.get("joins") or []
        scope: list[tuple[str, _Relation]] = []
        for source in (each.this for each in (node.args.get("from_"), *joins) if each):
            scope.append((source.alias_or_name, self._source(source, outer, scope, ctes)))
        # After such a join, * gives each key column once, or only one side's columns.
        is_merged = any(join.method or join.args.get("using") or join.kind in ("SEMI", "ANTI") for join in joins)
        parts = [self._output(each, [*outer, scope], ctes) for each in node.expressions]
        is_ordered = all(each.is_ordered for each in parts) and not (is_merged and node.is_star)
        return _Relation([column for each in parts for column in each.columns], is_ordered)

    def _source(self, node: exp.Expr, outer: list[_Scope], before: _Scope, ctes: _Ctes) -> _Relation:
        if node.args.get("joins") or node.args.get("pivots"):
            raise _UnknownFormError
        if id(node) in self._mentions:
            return _aliased(node, self._mentions[id(node)])
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier) and folded(node.this) in ctes:
            return _aliased(node, ctes[folded(node.this)])
        if isinstance(node, exp.Subquery | exp.Values):
            return _aliased(node, self._query(node, outer, ctes))
        if isinstance(node, exp.Lateral) and isinstance(node.this, exp.Subquery):
            return _aliased(node, self._query(node.this, [*outer, before], ctes))
        if not isinstance(call := node if isinstance(node, exp.Unnest) else node.this, exp.Func):
            raise _UnknownFormError
        flows = _computed(_joined(self._value(each, [*outer, before], ctes) for each in call.expressions or [call]))
        is_chunks = isinstance(call, exp.Anonymous) and call.name.lower() == "chunks"
        found = _aliased(node, _Relation([("position", _NONE), ("text", flows)] if is_chunks else [(None, flows)]))
        return replace(found, is_ordered=False)

    def _output(self, node: exp.Expr, scopes: list[_Scope], ctes: _Ctes) -> _Relation:
        star = node.this if isinstance(node, exp.Column) else node
        if not isinstance(star, exp.Star):
            name = node.alias_or_name if isinstance(node, exp.Alias | exp.Column) else None
            return _Relation([(name, self._value(node, scopes, ctes))])
        table = node.table.casefold() if isinstance(node, exp.Column) else None
        sources = [each for alias, each in scopes[-1] if table in (None, alias.casefold())]
        if not sources or any(value for key, value in star.args.items() if key not in ("except_", "replace")):
            raise _UnknownFormError
        found = _Relation([column for each in sources for column in each.columns])
        left_out = [each.name.casefold() for each in star.args.get("except_") or ()]
        replaced = {each.alias.casefold(): self._value(each, scopes, ctes) for each in star.args.get("replace") or ()}
        if any(len(found.called(name)) != 1 for name in (*left_out, *replaced)):
            raise _UnknownFormError
        kept = ((name, (name or "").casefold(), flows) for name, flows in found.columns)
        columns = [(name, replaced.get(key, flows)) for name, key, flows in kept if key not in left_out]
        return _Relation(columns, all(each.is_ordered for each in sources))

    def _value(self, node: exp.Expr, scopes: list[_Scope], ctes: _Ctes) -> Flows:
        if isinstance(node, exp.Alias | exp.Paren):
            return self._value(node.this, scopes, ctes)
        if isinstance(node, exp.Exists | exp.Placeholder | exp.Parameter | exp.DataType):
            return _NONE
        if isinstance(node, exp.Count | exp.Anonymous) and node.name.lower() == "count" and _only_stars(node):
            return _NONE
        if word := _keyword(node):
            return _computed(_joined(_looked_up([word], scopes)))
        if isinstance(node, exp.Column | exp.Star):
            parts = [each.name for each in node.parts] if isinstance(node, exp.Column) and not node.is_star else []
            found = _looked_up(parts, scopes)
            everything = (each.flows for scope in scopes for _, each in scope)
            return _joined(found) if found else _computed(_joined(everything))
        if isinstance(node, exp.Bracket) and [each.is_string for each in node.expressions] == [True]:
            return _inside(self._value(node.this, scopes, ctes), [node.expressions[0].name])
        if isinstance(node, exp.Query | exp.Values):
            return _computed(self._query(node, scopes, ctes).flows)
        if isinstance(node, exp.Identifier | exp.Var):  # DataFusion may read as a column what sqlglot does not
            return _computed(_joined(_looked_up([node.name], scopes)))
        return _computed(_joined(self._value(each, scopes, ctes) for each in node.iter_expressions()))


def _keyword(node: exp.Expr) -> str | None:
    """A bare word that has a meaning of its own, and may yet be a column's name."""
    if isinstance(node, exp.CurrentUser):
        return "current_user"
    is_bare = isinstance(node, exp.Column) and not node.table and not node.this.args.get("quoted")
    return node.name if is_bare and node.name.upper() in _KEYWORDS else None


def _only_stars(call: exp.Expr) -> bool:
    return all(isinstance(each, exp.Star) for each in call.expressions or [call.this])


def _looked_up(parts: list[str], scopes: list[_Scope]) -> list[Flows]:
    """The flows of all that a dotted name could mean, ignoring case. Only an exact match shadows outer scopes."""
    found, is_exact = [], False
    for scope in reversed(scopes):
        for alias, relation in scope:
            for place, name in enumerate(parts):
                if not place or parts[place - 1].casefold() == alias.casefold():
                    found += [_inside(flows, parts[place + 1 :]) for flows in relation.called(name)]
                    is_exact |= len(parts) == 1 and name == name.lower() and name in dict(relation.columns)
        if is_exact:
            break
    return found


def _inside(flows: Flows, path: Sequence[str]) -> Flows:
    for name in path:
        flows = frozenset(inner for each in flows for inner in each.inside(name))
    return flows


def _aliased(node: exp.Expr, relation: _Relation) -> _Relation:
    return relation.renamed(node.alias_column_names) if node.alias_column_names else relation


def _combined(node: exp.SetOperation, left: _Relation, right: _Relation) -> _Relation:
    """The columns of a UNION or the like. They are paired by position, unless an ``unnest`` may have shifted them."""
    unnests = node.find(exp.Unnest, exp.Explode) or any(
        each.name.lower() == "unnest" for each in node.find_all(exp.Func)
    )
    if left.is_ordered and right.fits(len(left.columns)) and not (unnests or node.args.get("by_name")):
        pairs = zip(left.columns, right.columns, strict=True)
        return _Relation([(name, flows | others) for (name, flows), (_, others) in pairs])
    everything = _computed(left.flows | right.flows)
    return _Relation([(name, everything) for name, _ in (*left.columns, *right.columns)], is_ordered=False)


def _of_mention(mention: Mention) -> _Relation:
    """The columns of a table, view or search in a FROM clause. Row ids and scores have no source."""
    own: Mapping[str | None, Flows] = {}
    if table := mention.table:
        own = {name: frozenset([Flow(table, (name,))]) for name in mention.own_columns}
    elif mention.inner:
        own = dict(_Tracer(mention.inner).relation().renamed(mention.own_columns).columns)
    names = mention.names or {name: name for name in mention.own_columns}
    columns = [(name, own.get(now, _NONE)) for name, now in names.items()]
    is_ordered = not mention.search or own.keys().isdisjoint((DISTANCE, SCORE, RELEVANCE))  # a search puts these last
    return _Relation([*columns, *((name, _NONE) for name in mention.extras)], is_ordered)
