"""Plans a view's query as its maker, and notes what it reads."""

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp
from sqlglot.tokens import TokenType

from lancegate.core.errors import InvalidInput
from lancegate.core.names import split_name
from lancegate.door.derived.views import Draft
from lancegate.records.views.models import Source, View
from lancegate.services.sql import tracing
from lancegate.services.sql.context import Context
from lancegate.services.sql.queries import Mention, Select
from lancegate.services.sql.script import Script, Tokens


def draft(
    context: Context, script: Script, tokens: Tokens, names: Sequence[str] | None, *, materialized: bool
) -> tuple[Draft, pa.Schema]:
    """The view to save, and its columns. A materialized view is a copy, so it needs the rights that a clone needs."""
    if script.parameters:
        raise InvalidInput("A view cannot have parameters.")
    query = Select(context, script, tokens)
    planned = query.plan(for_copying=materialized, unrestricted=materialized)
    if not materialized:  # a materialized view's query is checked by its first refresh
        planned.check()
    schema = planned.schema
    traced = tracing.trace(query, schema.names) if materialized else []
    names = schema.names if names is None else list(names)
    if len(names) != len(schema):
        raise InvalidInput(f"The view names {len(names)} columns, and its query gives {len(schema)}.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"The view would have two columns {repeated[0]!r}. Give one another name with AS.")
    view = View(query=script.source(tokens), place=str(context.request.namespace), columns=names)
    view.models_used = sorted(set(filter(None, query.calls.splits)) | _embedders(query))
    sources: dict[str, Source] = {}
    for mention in query.mentions:
        if mention.listing:
            raise InvalidInput("A view cannot read information_schema.")
        target = mention.inner.view if mention.inner else mention.table
        assert target is not None
        source = sources.setdefault(str(mention.ref), Source(source_id=target.id, written=str(mention.ref)))
        source.is_searched |= mention.search is not None
        source.mentions += _places(script, tokens, mention)
        if not mention.version:
            source.columns = [[name, name] for name in _used(query, mention)]
    schema = pa.schema(map(pa.Field.with_name, schema, names))
    return Draft(view, list(sources.values()), list(zip(schema, traced, strict=False))), schema


def _embedders(query: Select) -> set[str]:
    calls = (each for each in query.tree.find_all(exp.Anonymous) if each.name.lower() == "embed" and each.expressions)
    return {each.expressions[0].name for each in calls}


def _used(query: Select, mention: Mention) -> list[str]:
    """Each column that the query may mean, and perhaps a few more."""
    has_star = any(not isinstance(star.parent, exp.Func) for star in query.tree.find_all(exp.Star))
    by_position = any(each.ref == mention.ref and each.node.alias_column_names for each in query.mentions)
    if has_star or by_position or any(join.method for join in query.tree.find_all(exp.Join)):
        return mention.columns
    using = [name for join in query.tree.find_all(exp.Join) for name in join.args.get("using") or ()]
    parts = [part for column in query.tree.find_all(exp.Column) for part in column.parts]
    words = {each.name.lower() for each in (*using, *parts)}
    if any(each.search for each in query.mentions):
        words |= {token.text.lower() for token in query.tokens if token.token_type is TokenType.STRING}
    return [name for name in mention.columns if name.lower() in words]


def _places(script: Script, tokens: Tokens, mention: Mention) -> list[list[object]]:
    first, last, origin = mention.tokens[0], mention.tokens[-1], tokens[0].start
    if mention.search is None:
        alias = "" if mention.node.alias or mention.version else f" AS {script.source([last])}"
        return [[first.start - origin, last.end + 1 - origin, alias]]
    inside = (each for each in tokens if first.start < each.start < last.end and each.token_type is TokenType.STRING)
    named = next((each for each in inside if _is_name_of(each.text, mention)), None)
    return [[named.start - origin, named.end + 1 - origin, None]] if named else []


def _is_name_of(text: str, mention: Mention) -> bool:
    try:
        parts = split_name(text)
    except InvalidInput:
        return False
    return mention.ref.parts[-len(parts) :] == parts
