"""The table function ``chunks(text [, model])``, which gives a row for each piece of a text.

DataFusion cannot hand a row's value to a table function. So ``FROM docs AS d, chunks(d.body) AS c`` becomes one
subquery named ``d``, which unnests a scalar function beside the columns of ``docs``.
"""

from collections.abc import Collection, Iterator

from sqlglot import exp

from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name
from lancegate.door.sql import sql_functions
from lancegate.services.sql.context import Context
from lancegate.services.sql.model_calls import Calls
from lancegate.services.sql.script import CLOSERS, OPENERS, Cursor, Patches, Script, Tokens, word_of

_OUTPUTS = ("position", "text")
_OPTIONS = ("model", "size", "overlap")
_CHUNK = '"lancegate chunk"'
_USAGE = "Write FROM docs AS d, chunks(d.body, 'model') AS c."


def rewritten(
    context: Context,
    script: Script,
    tokens: Tokens,
    tree: exp.Expr,
    columns: Collection[str],
    patches: Patches,
    calls: Calls,
) -> Patches:
    """The additional text patches that rewrite each call of ``chunks``. Their functions are added to ``calls``."""
    added: Patches = {}
    for node in tree.find_all(exp.Anonymous):
        if node.name.lower() == "chunks" and isinstance(node.parent, exp.Table | exp.Lateral):
            added |= _Call(context, script, tokens, node, calls).patches(columns, patches)
    return added


class _Call:
    def __init__(self, context: Context, script: Script, tokens: Tokens, node: exp.Anonymous, calls: Calls) -> None:
        assert node.parent is not None
        self._script, self._tokens, self._node, self._relation = script, tokens, node, node.parent
        self._start = next(index for index, token in enumerate(tokens) if token.start == node.meta["start"])
        cursor = Cursor(script, tokens, self._start + 2)
        cursor.until(",", what="a text to split")
        self._after_text = cursor.position
        self._function = _add_function(context, cursor, calls)
        cursor.expect(")")
        self._alias, self._outputs = "chunks", list(_OUTPUTS)
        if self._relation.alias:
            cursor.accept("AS")
            self._alias = cursor.name()
            if cursor.sees("("):
                self._outputs = cursor.bracketed(cursor.name)
        if len(self._outputs) != len(_OUTPUTS):
            raise InvalidInput("chunks gives two columns: position and text.")
        self._end = cursor.position - 1

    def patches(self, columns: Collection[str], given: Patches) -> Patches:
        tokens, opening = self._tokens, f"unnest({self._function}(CAST("
        after_text, end = tokens[self._after_text].start, tokens[self._end].end
        if isinstance(self._relation.parent, exp.From):  # no table precedes the call, so its text is a constant
            return {
                tokens[self._start].start: (
                    tokens[self._start + 1].end,
                    f"(SELECT {_listed(self._outputs)} FROM (SELECT {opening}",
                ),
                after_text: (end, f" AS TEXT))) AS {_CHUNK})) AS {quote_name(self._alias.lower())}"),
            }
        left, separator, before = self._left()
        last = left.args["alias"].this if left.alias else left.this
        alias = self._script.text[last.meta["start"] : last.meta["end"] + 1]
        # An earlier patch may have quoted the alias to match its letter case.
        alias = given.get(last.meta["start"], (0, alias))[1].rpartition(" AS ")[2]
        taken = {name.lower() for name in (*columns, *(each.alias for each in left.find_all(exp.Alias)))}
        taken |= {name.lower() for each in left.find_all(exp.TableAlias) for name in (c.name for c in each.columns)}
        names = [f"{self._alias}_{name}".lower() if name.lower() in taken else name.lower() for name in self._outputs]
        head = f"{tokens[before].text} (SELECT * EXCLUDE ({_CHUNK}), {_listed(names)} FROM (FROM "
        return dict(self._references(last.name, alias, names)) | {
            tokens[before].start: (tokens[before].end, head),
            tokens[separator].start: (tokens[self._start + 1].end, f" SELECT *, {opening}"),
            after_text: (end, f" AS TEXT))) AS {_CHUNK})) AS {alias}"),
        }

    def _left(self) -> tuple[exp.Expr, int, int]:
        """The table before the call, and the indexes of the tokens just after and just before that table."""
        join, tokens, separator = self._relation.parent, self._tokens, self._start
        while word_of(tokens[separator - 1]) in (",", "CROSS", "JOIN", "LATERAL"):
            separator -= 1
        query = join and join.parent
        if not isinstance(join, exp.Join) or not isinstance(query, exp.Select) or join.side or join.args.get("on"):
            self._script.fail(f"chunks joins by a comma or CROSS JOIN. {_USAGE}", tokens[self._start].start)
        holder = query.args["joins"][join.index - 1] if join.index else query.args["from_"]
        left: exp.Expr = holder.this
        is_named = left.alias or (isinstance(left, exp.Table) and isinstance(left.this, exp.Identifier))
        is_call = isinstance(left.this, exp.Anonymous) and left.this.name.lower() == "chunks"
        if is_call or not is_named or holder.args.get("on") or holder.args.get("using"):
            self._script.fail(
                f"chunks must come right after the table that it reads. {_USAGE}", tokens[separator].start
            )
        before, depth = separator - 1, 0
        while depth or word_of(tokens[before]) not in ("FROM", "JOIN", ","):
            depth += (tokens[before].token_type in CLOSERS) - (tokens[before].token_type in OPENERS)
            before -= 1
        return left, separator, before

    def _references(self, left: str, alias: str, names: list[str]) -> Iterator[tuple[int, tuple[int, str]]]:
        """Patches for the query's references to the call's columns, which now belong to the table before the call."""
        query = self._relation.find_ancestor(exp.Select)
        assert query is not None
        stored = dict(zip((name.lower() for name in self._outputs), names, strict=True))
        for column in query.find_all(exp.Column):
            table, name, is_own = column.table.lower(), column.name.lower(), column.find_ancestor(exp.Select) is query
            if column.find_ancestor(exp.From, exp.Join) in (query.args["from_"], self._relation.parent):
                continue
            start, end = column.parts[0].meta["start"], column.this.meta["end"]
            if table == self._alias.lower() and column.is_star:
                yield start, (end, ", ".join(f"{alias}.{quote_name(b)} AS {quote_name(a)}" for a, b in stored.items()))
            elif table == self._alias.lower() and name in stored:
                label = f" AS {quote_name(name)}" if column.arg_key == "expressions" and column.parent is query else ""
                yield start, (end, f"{alias}.{quote_name(stored[name])}{label}")
            elif table == left.lower() and column.is_star and is_own and not any(column.this.args.values()):
                yield start, (end, f"{alias}.* EXCLUDE ({', '.join(map(quote_name, names))})")
            elif not table and is_own and stored.get(name, name) != name and not column.find_ancestor(exp.Order):
                raise InvalidInput(f"The column {name!r} is ambiguous. Write {self._alias}.{name} or {left}.{name}.")


def _listed(names: list[str]) -> str:
    return ", ".join(f"{_CHUNK}['{part}'] AS {quote_name(name)}" for part, name in zip(_OUTPUTS, names, strict=True))


def _add_function(context: Context, cursor: Cursor, calls: Calls) -> str:
    """Read the options, and return the name of a new function that splits a text by them."""
    given = {}
    while cursor.accept(","):
        name = "model"
        if cursor.ahead(1).sees("=>"):
            name = cursor.name().lower()
            cursor.expect("=>")
        if name not in _OPTIONS or name in given:
            raise InvalidInput(f"After its text, chunks takes each of {', '.join(_OPTIONS)} once.")
        given[name] = context.read_constant(cursor, f"a constant as the {name} of chunks")
    if not isinstance(model := given.get("model"), str | None):
        raise InvalidInput(f"The model of chunks is a name in single quotes. {_USAGE}")
    calls.splits.append(model)
    function = f"split_text_{len(calls.splits)}"
    calls.functions[function] = sql_functions.splitting(model, given.get("size"), given.get("overlap", 0))
    return function
