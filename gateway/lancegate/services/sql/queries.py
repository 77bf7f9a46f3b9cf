"""Turns a query into one that names only governed sources.

sqlglot finds the tables. The text is then patched in place, not generated again, so that DataFusion reads every
expression as the caller wrote it. A table that was missed would simply not exist. A plain view is replaced by its
own query, which is turned in the same way.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import pyarrow as pa
from django.conf import settings
from sqlglot import exp
from sqlglot.tokens import Token, TokenType

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import holds_bytes, is_blob
from lancegate.core.arrow.comments import with_comments
from lancegate.core.computed import undeclared
from lancegate.core.errors import InvalidInput
from lancegate.core.expressions.quoting import quote_name
from lancegate.core.names import LATEST, NamespaceRef, TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.derived import views
from lancegate.door.reads import scanning
from lancegate.door.reads.scanning import ROW_ID
from lancegate.door.sql import table_sources
from lancegate.door.sql.memory_sources import Listing, PendingScan
from lancegate.records.views import registry
from lancegate.records.views.models import View
from lancegate.services.sql import chunking, information_schema, model_calls, searches, session_values, view_sources
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.script import Cursor, Patches, Script, Tokens, is_name, without_extensions, word_of
from lancegate.services.sql.time_travel import open_at, read_point

MOST_VIEWS = 100
PARAMETERS = "lancegate parameters"  # the table of a statement's rows of parameters
_LENGTHS = ("length", "octet_length", "byte_length")
_POSITIONAL = re.compile(r"\$p(?=\d)")


@dataclass
class Mention:
    """A table, a view or a search in a FROM clause."""

    node: exp.Table
    tokens: Tokens  # the tokens of its name, or of the search call
    ref: TableRef  # as it is written, which in a view may be a former name
    version: Tokens = ()
    search: searches.Call | None = None
    listing: Listing | None = None  # for a table that is worked out in memory
    # Otherwise, opening it sets ``table`` for a table or ``inner`` for a plain view.
    table: OpenTable | None = None
    inner: "Select | None" = None
    names: dict[str, str] | None = None  # in a view: maps each column name in the query to its current name
    extras: Sequence[str] = ()  # set by planning: the columns that follow its own, such as a search's score

    @property
    def own_columns(self) -> list[str]:
        if self.listing:
            return list(self.listing.schema.names)
        return (
            self.table.schema.names if self.table else self.inner.view.columns if self.inner and self.inner.view else []
        )

    @property
    def columns(self) -> list[str]:
        return self.own_columns if self.names is None else list(self.names)

    @property
    def fields(self) -> list[pa.Field]:
        """Its columns, under the names that the query uses. Those that a view computes are left out."""
        found = self.table.schema if self.table else self.inner.fields if self.inner else []
        written = (
            {now: name for name, now in self.names.items()} if self.names else {name: name for name in self.columns}
        )
        return [each.with_name(written[each.name]) for each in found if each.name in written]


class Select:
    """A parsed query. ``plan`` opens its tables. ``storing`` has the target column of each output, if any."""

    def __init__(self, context: Context, script: Script, tokens: Tokens = (), view: View | None = None) -> None:
        tokens = tokens or script.tokens
        self.storing: Sequence[pa.Field | None] = ()
        self.view = view  # the view that this query defines, if any
        self._context, self._script, self.tokens = context, script, tokens
        self._plain = without_extensions(script, tokens)
        self._index = {token.start: index for index, token in enumerate(self._plain.tokens)}
        self._patches: Patches = {}
        self.mentions: list[Mention] = []
        self.outputs: list[str] = []  # the output columns' names, once ``rows`` has planned the query
        self._listings: dict[str, Listing] = {}  # always empty in a view's query
        # These two are shared with the views inside it.
        self.sources: dict[str, table_sources.Scan] = {}
        self.calls = model_calls.Calls()
        first = next((token for token in tokens if token.token_type is not TokenType.L_PAREN), tokens[0])
        if word_of(first) not in ("SELECT", "WITH", "VALUES", "FROM"):
            script.fail("Expected a query.", first.start)
        # Parsing is slow, and a long list of values names no table.
        is_bare = word_of(first) == "VALUES" and all(token.token_type is not TokenType.SELECT for token in tokens)
        self.tree = exp.Values() if is_bare else script.parse(self._plain.tokens)
        if self.tree.find(exp.Into, exp.Insert, exp.Update, exp.Delete, exp.Merge):
            raise InvalidInput("A query cannot change anything. Start with CREATE TABLE … AS, INSERT or MERGE.")

    @classmethod
    def of_view(cls, context: Context, view: View) -> "Select":
        request = replace(context.request, namespace=NamespaceRef.parse(view.place), parameters={})
        return cls(replace(context, request=request), Script(view.query), view=view)

    def refs(self) -> list[TableRef]:
        return [mention.ref for mention in self._mentions() if not mention.listing]

    @property
    def fields(self) -> list[pa.Field]:
        return [each for mention in self.mentions for each in mention.fields]

    def with_views(self) -> Iterator["Select"]:
        """This query and, recursively, the query of each view that it reads. Call it after planning."""
        yield self
        for mention in self.mentions:
            yield from mention.inner.with_views() if mention.inner else ()

    def plan(
        self,
        *,
        explain: str = "",
        for_copying: bool = False,
        held: Mapping[int, OpenTable] | None = None,
        unrestricted: bool = False,
    ) -> table_sources.Query:
        """Open the tables and plan the query. ``held`` gives tables already open, by the offset of their name."""
        self.open_all(held or {}, unrestricted or bool(explain), itertools.count(1))
        parameters = self._bind_parameters()
        text = self.governed_text(for_copying, set())
        for scan in self.sources.values() if self.calls.splits else ():
            scan.stream()
        try:
            query = table_sources.Query(
                text,
                {**self.sources, **self._listings},
                parameters,
                settings.SQL_MEMORY_BYTES,
                explain=explain,
                storing=self.storing,
                functions=self.calls.functions,
            )
        except table_sources.QuerySyntaxError as error:
            self._point_at(error, explain)
        if self.sources and self.tree.find(exp.Limit, exp.Fetch):
            query.push_limits(list(itertools.compress(self.sources, self.scanned_once())))
        return query

    def scanned_once(self) -> Iterator[bool]:
        """Whether each source is scanned only once. One in a CTE or an expression may be scanned again and again."""
        for mention in (each for each in self.mentions if not each.listing):
            is_once = not mention.node.find_ancestor(exp.CTE, exp.Condition)
            yield from (is_once and each for each in mention.inner.scanned_once()) if mention.inner else [is_once]

    def open_all(self, held: Mapping[int, OpenTable], unrestricted: bool, numbers: Iterator[int]) -> None:
        self.mentions = self._mentions()
        for mention in (each for each in self.mentions if not each.listing):
            ref, table = self._name_now(mention), held.get(mention.tokens[0].start)
            if table is None and (view := registry.plain(ref)):
                views.require_to_read(self._context.caller, view, ref, unrestricted=unrestricted)
                if mention.search or mention.version:
                    raise InvalidInput(f"{ref} is a plain view, which has no versions and cannot be searched.")
                if (number := next(numbers)) > MOST_VIEWS:
                    raise InvalidInput(
                        f"A query may use views at most {MOST_VIEWS} times, counting those inside views."
                    )
                inner = mention.inner = Select.of_view(self._context, view)
                inner.sources, inner.calls = self.sources, self.calls
                inner.open_all({}, unrestricted, numbers)
                inner.rename_ctes(number)
            else:
                mention.table = table or self._open(mention, unrestricted=unrestricted)
            if self.view and not mention.version:
                mention.names = view_sources.columns_now(self.view, mention.ref, mention.own_columns)

    def _name_now(self, mention: Mention) -> TableRef:
        return view_sources.name_now(self.view, mention.ref) if self.view else mention.ref

    def governed_text(self, for_copying: bool, asked_outside: set[str]) -> str:
        """``asked_outside`` names the blob columns whose bytes the query around a view asks for."""
        columns = {name for mention in self.mentions for name in mention.columns}
        self._match_case(columns)
        blob_bytes = self._blobs_asked_for(self.fields, for_copying, asked_outside)
        with_row_id = any(column.name.lower() == ROW_ID for column in self.tree.find_all(exp.Column))
        relations = []
        for mention in self.mentions:
            asked = {(mention.names or {}).get(name, name) for name in blob_bytes}
            if mention.listing is not None:
                self._listings[relation := f"listing_{len(self._listings) + 1}"] = mention.listing
                given = mention.own_columns
            elif mention.table is not None:
                options = {"with_row_id": with_row_id, "for_copying": for_copying}
                scan = self._kind_of_scan(mention)(mention.table, asked, **options)
                self.sources[relation := f"source_{len(self.sources) + 1}"] = scan
                given = scan.schema.names
            else:
                assert mention.inner is not None
                given, text = mention.own_columns, mention.inner.governed_text(for_copying, asked)
                relation = f"(SELECT * FROM ({text}) AS inlined({', '.join(map(quote_name, given))}))"
            own = set(mention.own_columns)
            mention.extras = [name for name in given if name not in own]
            relations.append(view_sources.as_known(relation, given, mention.own_columns, mention.names))
        self._rename_tables(relations)
        self._patches |= session_values.patches(self._context.request, self._script, self._plain.tokens, columns)
        self._patches |= self.calls.bind(self._context, self._script, self._plain.tokens)
        self._patches |= chunking.rewritten(
            self._context, self._script, self._plain.tokens, self.tree, columns, self._patches, self.calls
        )
        return "".join(piece for _, piece in self._pieces())

    def _kind_of_scan(self, mention: Mention) -> Callable[..., table_sources.Scan]:
        if mention.search:
            return mention.search.hits
        pending = self._context.pending
        is_pending = pending is not None and mention.table is not None and pending.covers(mention.table)
        return partial(PendingScan, pending) if pending and is_pending else table_sources.Scan

    def rename_ctes(self, number: int) -> None:
        """Give a view's CTEs names of their own, as DataFusion refuses a name that an outer query has used."""
        used = [node for node in self.tree.find_all(exp.Table) if _is_a_cte(node)]
        for name in [*(cte.args["alias"].this for cte in self.tree.find_all(exp.CTE)), *(node.this for node in used)]:
            start, end, text = name.meta["start"], name.meta["end"], quote_name(f"view {number} {folded(name)}")
            is_bare = isinstance(name.parent, exp.Table) and not name.parent.alias
            self._patches[start] = end, f"{text} AS {self._script.text[start : end + 1]}" if is_bare else text

    def rows(self, *, for_copying: bool = False, held: Mapping[int, OpenTable] | None = None) -> Rows:
        query = self.plan(for_copying=for_copying, held=held)
        self.outputs = query.schema.names
        fields = [each.with_name(_POSITIONAL.sub("$", each.name)) for each in query.schema]
        schema = pa.schema(fields)
        return Rows(schema, (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in query.batches()))

    def checkpoint_sources(self, target: OpenTable) -> dict[int, OpenTable]:
        """Checkpoint the other tables whose fresh rows the query needs in the base table. Returns them for ``held``.

        That takes each one's write lock, so call it before taking the target's, or two statements could deadlock.
        """
        names_places = sum("_row" in token.text.lower() for token in self.tokens) > 1
        tables = {
            mention.tokens[0].start: self._open(mention)
            for mention in self._mentions()
            if (names_places or (mention.search and mention.search.needs_base_rows))
            and not (mention.version or mention.listing or registry.plain(mention.ref))
            and (mention.ref != target.ref or target.branch is not None)
        }
        return {start: scanning.drained(table).without_fresh_rows() for start, table in tables.items()}

    def _mentions(self) -> list[Mention]:
        calls, versions = dict(self._plain.searches), dict(self._plain.versions)
        mentions = []
        for node in self.tree.find_all(exp.Table):
            parts = node.parts
            if not parts or not all(isinstance(part, exp.Identifier) for part in parts):
                continue  # one of DataFusion's own table functions, none of which reads a file
            first, last = (self._index[part.meta["start"]] for part in (parts[0], parts[-1]))
            tokens = self._plain.tokens[first : last + 1]
            if any(token.token_type is TokenType.STRING for token in tokens):
                self._script.fail("Expected a table's name. SQL cannot read files or URLs.", tokens[0].start)
            if tokens[0].start in calls:
                call = searches.Call(self._context, self._script, *calls.pop(tokens[0].start))
                mention = Mention(node, tokens, call.ref, search=call)
            elif _is_a_cte(node):
                continue
            else:
                name = tuple(part.name for part in parts)
                mention = Mention(node, tokens, self._context.table_ref(name), listing=self._listing(name))
            alias = node.args["alias"].this if node.alias else parts[-1]
            mention.version = versions.pop(tokens[-1].start, ()) or versions.pop(alias.meta.get("start", -1), ())
            if mention.listing and mention.version:
                self._script.fail("This table has no versions.", mention.version[0].start)
            mentions.append(mention)
        for start in calls:
            self._script.fail("A search is a table, and belongs in a FROM clause.", start)
        for clause in versions.values():
            self._script.fail("AS OF must follow a table's name.", clause[0].start)
        return sorted(mentions, key=lambda mention: mention.tokens[0].start)

    def _listing(self, name: tuple[str, ...]) -> Listing | None:
        context = self._context
        if name == (PARAMETERS,) and context.request.runs > 1:
            rows = pa.table({f"${each}": values for each, values in context.request.parameters.items()})
            return Listing(rows.schema, lambda *_: rows)
        return None if self.view else information_schema.find(context.caller, name, partial(schema_of, context))

    def _open(self, mention: Mention, *, unrestricted: bool = False) -> OpenTable:
        context, ref = self._context, self._name_now(mention)
        if context.pinned and context.pinned.ref == ref:
            return context.pinned
        point = read_point(context, self._script, mention.version, rows_of) if mention.version else ()
        if (key := (ref, repr(point))) not in context.opened:
            context.opened[key] = (
                open_at(context, ref, point, unrestricted=unrestricted)
                if mention.version
                else open_table(context.caller, ref, Action.SELECT, LATEST, unrestricted=unrestricted, detail="sql")
            )
        return context.opened[key]

    def _match_case(self, columns: set[str]) -> None:
        """Quote bare names in their columns' letter case. DataFusion would lower them, and not find TeamName."""
        mixed = {name.lower(): name for name in sorted(columns) if name != name.lower()}
        for node in self.tree.find_all(exp.Identifier) if mixed else ():
            if not node.quoted and node.name.lower() in mixed and "start" in node.meta:
                name = node.name if node.name in columns else node.name.lower()
                name = name if name in columns else mixed[name]
                self._patches.setdefault(node.meta["start"], (node.meta["end"], quote_name(name)))

    def _blobs_asked_for(self, fields: list[pa.Field], for_copying: bool, asked_outside: set[str]) -> set[str]:
        """The blob columns whose bytes the query needs.

        ``*``, a null test and a size need none. DataFusion's ``length`` would read bytes as text.
        """
        binary = {each.name.lower() for each in fields if holds_bytes(each)}
        blobs = {each.name.lower() for each in fields if is_blob(each)}
        text = {each.name.lower() for each in fields if not holds_bytes(each)}
        stars = (star for star in self.tree.find_all(exp.Star) if not isinstance(star.parent, exp.Func))
        asked = set(blobs) if for_copying and any(stars) else set()
        asked |= {name.lower() for name in asked_outside}
        passed_on = {name.lower() for name in self.view.columns} if self.view and not for_copying else set()
        measured = []
        for column in self.tree.find_all(exp.Column) if binary else ():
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
                or (isinstance(outer, exp.Select) and name in passed_on)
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

    def _rename_tables(self, relations: list[str]) -> None:
        aliases: dict[TableRef, str] = {}
        for source, mention in zip(relations, self.mentions, strict=True):
            last = mention.tokens[-1]
            alias = last.text if mention.search else self._patches.get(last.start, (0, self._script.source([last])))[1]
            if not mention.node.alias and not mention.search:
                is_taken = any(ref.name == mention.ref.name for ref in aliases)
                alias = aliases.setdefault(mention.ref, quote_name(str(mention.ref)) if is_taken else alias)
            self._patch(mention.tokens, source if mention.node.alias else f"{source} AS {alias}")
            if mention.version:
                self._patch(mention.version, "")
        taken = {mention.tokens[0].start for mention in self.mentions}
        for run in dotted_names(self._plain.tokens) if aliases else ():
            for length in range(len(run) - 2, 2, -2) if run[0].start not in taken else ():
                if qualifier := aliases.get(self._context.read_table(Cursor(self._script, run[:length]))):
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
        position = self.tokens[0].start
        for start, (end, text) in sorted(self._patches.items()):
            if start >= position:
                yield position, self._script.text[position:start]
                yield start, text
                position = end + 1
        yield position, self._script.text[position : self.tokens[-1].end + 1]

    def _point_at(self, error: table_sources.QuerySyntaxError, prefix: str) -> NoReturn:
        pieces = list(self._pieces())
        lines = (prefix + "".join(text for _, text in pieces)).split("\n")
        offset = sum(len(line) + 1 for line in lines[: error.line - 1]) + error.column - 1 - len(prefix)
        for start, text in pieces if error.line else ():
            if offset < len(text):
                self._script.fail(error.message, start + max(offset, 0))
            offset -= len(text)
        self._script.fail(error.message, self.tokens[-1].end + 1)


def rows_of(context: Context, query: str) -> Rows:
    return Select(context, Script(query)).rows()


def schema_of(context: Context, ref: TableRef) -> pa.Schema:
    """The columns of a plain view, as this reader gets them."""
    query = Select(context, Script(f"SELECT * FROM {registry.sql_name(ref)}")).plan()
    return with_comments(undeclared(query.schema), views.named(ref).comments)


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


def _is_a_cte(table: exp.Table) -> bool:
    """A CTE is seen by the query after it and by later CTEs, and by itself only if it is recursive."""
    if len(table.parts) != 1 or not isinstance(table.this, exp.Identifier):
        return False
    inner: exp.Expr = table
    while (outer := inner.parent) is not None:
        if isinstance(outer, exp.With):
            visible = outer.expressions[: (inner.index or 0) + bool(outer.args.get("recursive"))]
        else:
            clause = outer.args.get("with_")
            visible = clause.expressions if clause is not None and clause is not inner else []
        if any(folded(cte.args["alias"].this) == folded(table.this) for cte in visible):
            return True
        inner = outer
    return False


def folded(name: exp.Identifier) -> str:
    return name.name if name.quoted else name.name.lower()
