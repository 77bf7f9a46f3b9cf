"""Turns a query into one that names only governed sources.

sqlglot finds the tables. The text is then patched in place, not generated again, so that DataFusion reads every
expression as the caller wrote it. A table that was missed would simply not exist.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import pyarrow as pa
from sqlglot import exp
from sqlglot.tokens import Token, TokenType

from lancegate.core.actions import Action
from lancegate.core.columns import holds_bytes, is_blob
from lancegate.core.errors import BranchNotFound, InvalidInput, TagNotFound, VersionNotFound
from lancegate.core.names import LATEST, At, TableRef
from lancegate.core.quoting import quote_name
from lancegate.core.versions import MAIN
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning
from lancegate.door.reads.scanning import ROW_ID
from lancegate.door.sql import table_sources
from lancegate.door.versions import references
from lancegate.services.sql import searches
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor, Script, Tokens, is_name, without_extensions, word_of

_LENGTHS = ("length", "octet_length", "byte_length")
_POSITIONAL = re.compile(r"\$p(?=\d)")


@dataclass
class _Mention:
    """A table or a search in a FROM clause."""

    node: exp.Table
    tokens: Tokens  # of its name or call
    ref: TableRef
    version: Tokens = ()
    search: searches.Call | None = None
    table: OpenTable = field(init=False)


class Select:
    """A parsed query. ``plan`` opens its tables. ``storing`` has the column that each output is for, if any."""

    def __init__(self, context: Context, script: Script, tokens: Tokens) -> None:
        self.storing: Sequence[pa.Field | None] = ()
        self._context, self._script, self._tokens = context, script, tokens
        self._plain = without_extensions(script, tokens)
        self._index = {token.start: index for index, token in enumerate(self._plain.tokens)}
        self._patches: dict[int, tuple[int, str]] = {}  # by start: the end, and the new text
        self.sources: dict[str, table_sources.Scan] = {}
        first = next((token for token in tokens if token.token_type is not TokenType.L_PAREN), tokens[0])
        if word_of(first) not in ("SELECT", "WITH", "VALUES", "FROM"):
            script.fail("Expected a query.", first.start)
        # Parsing is slow, and a long list of values names no table.
        is_bare = word_of(first) == "VALUES" and all(token.token_type is not TokenType.SELECT for token in tokens)
        self._tree = exp.Values() if is_bare else script.parse(self._plain.tokens)
        if self._tree.find(exp.Into, exp.Insert, exp.Update, exp.Delete, exp.Merge):
            raise InvalidInput("A query cannot change anything. Start with CREATE TABLE … AS, INSERT or MERGE.")

    def refs(self) -> list[TableRef]:
        return [mention.ref for mention in self._mentions()]

    def plan(
        self, *, explain: str = "", for_copying: bool = False, held: Mapping[int, OpenTable] | None = None
    ) -> table_sources.Query:
        """``held`` gives the handle to use for the table whose name starts at that place in the text."""
        mentions = self._mentions()
        for mention in mentions:
            table = (held or {}).get(mention.tokens[0].start)
            mention.table = table or self._open(mention, unrestricted=bool(explain))
        fields = [each for mention in mentions for each in mention.table.schema]
        self._match_case({each.name for each in fields})
        blob_bytes = self._blobs_asked_for(fields, for_copying)
        with_row_id = any(column.name.lower() == ROW_ID for column in self._tree.find_all(exp.Column))
        for number, mention in enumerate(mentions, 1):
            options = {"with_row_id": with_row_id, "for_copying": for_copying}
            scan = mention.search.hits if mention.search else table_sources.Scan
            self.sources[f"source_{number}"] = scan(mention.table, blob_bytes, **options)
        self._rename_tables(mentions)
        parameters = self._bind_parameters()
        text = "".join(piece for _, piece in self._pieces())
        try:
            query = table_sources.plan(text, self.sources, parameters, explain=explain, storing=self.storing)
        except table_sources.QuerySyntaxError as error:
            self._point_at(error, explain)
        if mentions and self._tree.find(exp.Limit, exp.Fetch):
            # What a CTE or an expression holds may be scanned several times, each with a limit of its own.
            once = [not mention.node.find_ancestor(exp.CTE, exp.Condition) for mention in mentions]
            query.push_limits(list(itertools.compress(self.sources, once)))
        return query

    def rows(self, *, for_copying: bool = False, held: Mapping[int, OpenTable] | None = None) -> Rows:
        query = self.plan(for_copying=for_copying, held=held)
        fields = [each.with_name(_POSITIONAL.sub("$", each.name)) for each in query.schema]
        schema = pa.schema(fields)
        return Rows(schema, (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in query.batches()))

    def checkpoint_sources(self, target: OpenTable) -> dict[int, OpenTable]:
        """For ``held``: the other tables whose fresh rows the query needs in the base table, with them put there.

        That takes each one's write lock, so call it before taking the target's, or two statements could deadlock.
        """
        names_places = sum("_row" in token.text.lower() for token in self._tokens) > 1
        tables = {
            mention.tokens[0].start: self._open(mention)
            for mention in self._mentions()
            if (names_places or (mention.search and mention.search.needs_base_rows))
            and not mention.version
            and (mention.ref != target.ref or target.branch is not None)
        }
        return {start: scanning.drained(table).without_fresh_rows() for start, table in tables.items()}

    def _mentions(self) -> list[_Mention]:
        calls, versions = dict(self._plain.searches), dict(self._plain.versions)
        mentions = []
        for node in self._tree.find_all(exp.Table):
            parts = node.parts
            if not parts or not all(isinstance(part, exp.Identifier) for part in parts):
                continue  # one of DataFusion's own table functions, none of which reads a file
            first, last = (self._index[part.meta["start"]] for part in (parts[0], parts[-1]))
            tokens = self._plain.tokens[first : last + 1]
            if any(token.token_type is TokenType.STRING for token in tokens):
                self._script.fail("Expected a table's name. SQL cannot read files or URLs.", tokens[0].start)
            if tokens[0].start in calls:
                call = searches.Call(self._context, self._script, *calls.pop(tokens[0].start))
                mention = _Mention(node, tokens, call.ref, search=call)
            elif len(parts) == 1 and _names_a_cte(node):
                continue
            else:
                mention = _Mention(node, tokens, self._context.table_ref(tuple(part.name for part in parts)))
            alias = node.args["alias"].this if node.alias else parts[-1]
            mention.version = versions.pop(tokens[-1].start, ()) or versions.pop(alias.meta.get("start", -1), ())
            mentions.append(mention)
        for start in calls:
            self._script.fail("A search is a table, and belongs in a FROM clause.", start)
        for clause in versions.values():
            self._script.fail("VERSION AS OF must follow a table's name.", clause[0].start)
        return sorted(mentions, key=lambda mention: mention.tokens[0].start)

    def _open(self, mention: _Mention, *, unrestricted: bool = False) -> OpenTable:
        context, ref = self._context, mention.ref
        point = context.read_constant(Cursor(self._script, mention.version[-1:])) if mention.version else ()
        if (key := (ref, repr(point))) not in context.opened:
            context.opened[key] = (
                open_at(context, ref, point, unrestricted=unrestricted)
                if mention.version
                else open_table(context.caller, ref, Action.SELECT, LATEST, unrestricted=unrestricted, detail="sql")
            )
        return context.opened[key]

    def _match_case(self, columns: set[str]) -> None:
        """DataFusion reads a bare name in lower case, and would not find a column such as TeamName."""
        mixed = {name.lower(): name for name in sorted(columns) if name != name.lower()}
        for node in self._tree.find_all(exp.Identifier) if mixed else ():
            if not node.quoted and node.name.lower() in mixed and "start" in node.meta:
                name = node.name if node.name in columns else node.name.lower()
                name = name if name in columns else mixed[name]
                self._patches[node.meta["start"]] = node.meta["end"], quote_name(name)

    def _blobs_asked_for(self, fields: list[pa.Field], for_copying: bool) -> set[str]:
        """``*``, a null test and a size need no bytes. DataFusion's ``length`` would read bytes as text."""
        binary = {each.name.lower() for each in fields if holds_bytes(each)}
        blobs = {each.name.lower() for each in fields if is_blob(each)}
        text = {each.name.lower() for each in fields if not holds_bytes(each)}
        stars = (star for star in self._tree.find_all(exp.Star) if not isinstance(star.parent, exp.Func))
        asked = set(blobs) if for_copying and any(stars) else set()
        measured = []
        for column in self._tree.find_all(exp.Column) if binary else ():
            name, outer = column.name.lower(), column.parent
            function = outer.name.lower() if isinstance(outer, exp.Anonymous) else ""
            is_listed = isinstance(outer.parent if isinstance(outer, exp.Alias) else outer, exp.Select)
            if name in binary - text and function in _LENGTHS:
                measured.append(column)
            elif not (
                function == "count"
                or (isinstance(outer, exp.Is) and isinstance(outer.expression, exp.Null))
                or isinstance(outer, exp.Bracket)
                or (is_listed and self._context.request.links_blobs and not for_copying)
            ):
                asked.add(name)
        for column in measured:
            first, last = self._index[column.parts[0].meta["start"]], self._index[column.parts[-1].meta["start"]]
            call, closing = self._plain.tokens[first - 2], self._plain.tokens[last + 1]
            if word_of(call).lower() in _LENGTHS:
                is_link = column.name.lower() in blobs - asked
                self._patch([call], "get_field" if is_link else "byte_length")
                self._patch([closing], ", 'size')" if is_link else ")")
        return {each.name for each in fields if each.name.lower() in asked}

    def _rename_tables(self, mentions: list[_Mention]) -> None:
        aliases: dict[TableRef, str] = {}
        for source, mention in zip(self.sources, mentions, strict=True):
            last = mention.tokens[-1]
            alias = last.text if mention.search else self._patches.get(last.start, (0, self._script.source([last])))[1]
            if not mention.node.alias and not mention.search:
                is_taken = any(ref.name == mention.ref.name for ref in aliases)
                alias = aliases.setdefault(mention.ref, quote_name(str(mention.ref)) if is_taken else alias)
            self._patch(mention.tokens, source if mention.node.alias else f"{source} AS {alias}")
            if mention.version:
                self._patch(mention.version, "")
        taken = {mention.tokens[0].start for mention in mentions}
        for run in dotted_names(self._plain.tokens) if aliases else ():
            for length in range(len(run) - 2, 2, -2) if run[0].start not in taken else ():
                if qualifier := aliases.get(_as_table(self._context, self._script, run[:length])):
                    self._patch(run[:length], qualifier)
                    break

    def _bind_parameters(self) -> dict[str, pa.Scalar]:
        parameters = {}
        for token in self._plain.tokens:
            if token.token_type is TokenType.PLACEHOLDER:
                name = f"p{token.text}" if token.text[0].isdigit() else token.text
                parameters[name] = self._context.parameter(token.text)
                self._patch([token], f"${name} ")
        return parameters

    def _patch(self, tokens: Tokens, text: str) -> None:
        self._patches[tokens[0].start] = tokens[-1].end, text

    def _pieces(self) -> Iterator[tuple[int, str]]:
        """The patched text, each piece with the place in the caller's text that it stands for."""
        position = self._tokens[0].start
        for start, (end, text) in sorted(self._patches.items()):
            if start >= position:
                yield position, self._script.text[position:start]
                yield start, text
                position = end + 1
        yield position, self._script.text[position : self._tokens[-1].end + 1]

    def _point_at(self, error: table_sources.QuerySyntaxError, prefix: str) -> NoReturn:
        pieces = list(self._pieces())
        lines = (prefix + "".join(text for _, text in pieces)).split("\n")
        offset = sum(len(line) + 1 for line in lines[: error.line - 1]) + error.column - 1 - len(prefix)
        for start, text in pieces if error.line else ():
            if offset < len(text):
                self._script.fail(error.message, start + max(offset, 0))
            offset -= len(text)
        self._script.fail(error.message, self._tokens[-1].end + 1)


def open_at(context: Context, ref: TableRef, point: object, *, unrestricted: bool = False) -> OpenTable:
    """Open what ``VERSION AS OF point`` names: a version of main, a tag or a branch."""

    def opened(at: At) -> OpenTable:
        return open_table(context.caller, ref, Action.SELECT, at, unrestricted=unrestricted, detail="sql")

    if isinstance(point, int) and not isinstance(point, bool):
        return opened(At(point))
    if not isinstance(point, str):
        raise InvalidInput(f"VERSION AS OF takes a whole number or the name of a tag or branch, not {point!r}.")
    kind, _, name = point.partition(":")  # no tag or branch has a colon in its name
    if name and kind in ("tag", "branch"):
        return opened(At(tag=name) if kind == "tag" else At(branch=name))
    try:
        tagged = opened(At(tag=point))
    except TagNotFound:
        try:
            return opened(At(branch=point))
        except BranchNotFound:
            if point.isascii() and point.isdigit() and len(point) < 19:
                return opened(At(int(point)))
            raise VersionNotFound(f"{ref} has no tag or branch {point[:200]!r}.") from None
    if point == MAIN or any(branch.name == point for branch in references.list_branches(tagged)):
        raise InvalidInput(f"{ref} has both a tag and a branch {point!r}. Write 'tag:{point}' or 'branch:{point}'.")
    return tagged


def dotted_names(tokens: Tokens) -> Iterator[Tokens]:
    """Each longest run such as ``a.b.c`` or ``a.*``, dots included."""
    start = 0
    while start < len(tokens):
        end = start + 1
        if is_name(tokens[start]):
            while end + 1 < len(tokens) and word_of(tokens[end]) == "." and _is_member(tokens[end + 1]):
                end += 2
            yield tokens[start:end]
        start = end


def _is_member(token: Token) -> bool:
    return is_name(token) or token.token_type is TokenType.STAR


def _as_table(context: Context, script: Script, tokens: Tokens) -> TableRef:
    return context.read_table(Cursor(script, tokens))


def _names_a_cte(table: exp.Table) -> bool:
    """A CTE is seen by the query after it and by later CTEs, and by itself only if it is recursive."""
    inner: exp.Expr = table
    while (outer := inner.parent) is not None:
        if isinstance(outer, exp.With):
            visible = outer.expressions[: (inner.index or 0) + bool(outer.args.get("recursive"))]
        else:
            clause = outer.args.get("with_")
            visible = clause.expressions if clause is not None and clause is not inner else []
        if any(_folded(cte.args["alias"].this) == _folded(table.this) for cte in visible):
            return True
        inner = outer
    return False


def _folded(name: exp.Identifier) -> str:
    return name.name if name.quoted else name.name.lower()
