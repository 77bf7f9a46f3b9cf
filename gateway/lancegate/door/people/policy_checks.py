"""Validates a statement against the tables that it names. One that can never apply would only seem to protect."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
from django.db.models import Q

from lancegate.core.actions import SERVER_ACTIONS, TABLE_ACTIONS
from lancegate.core.errors import ColumnNotFound, InvalidInput, LancegateError
from lancegate.core.expressions.lexer import scan, tokenize_row_filter
from lancegate.core.expressions.tokens import Kind
from lancegate.core.json_text import check_no_nul
from lancegate.core.names import DEFAULT_CATALOG, NamePattern, TableRef, join_name
from lancegate.core.paging import all_rows
from lancegate.door.access import masks
from lancegate.door.catalogs import locating
from lancegate.door.people import lineage
from lancegate.door.people.lineage import View
from lancegate.engine.reads import filters, scans
from lancegate.records.catalog.models import Catalog, Namespace, Table
from lancegate.records.iam.statements import PLACEHOLDER, Effect, Statement, actions_named, parse_statements
from lancegate.records.labels.models import ColumnTag

_FOLLOWED_AT_ONCE = 50  # tables under a pattern whose columns are noted as it is saved; the scheduler does the rest

Look = Callable[[Table], View]


def check(policy: str, documents: Any, stored: Sequence[object] = ()) -> None:
    """Validate a policy. Tables that do not exist yet pass, as do ``stored`` statements, whose misfits are findings."""
    for statement, document in zip(parse_statements(policy, documents), documents, strict=True):
        check_no_nul([*statement.masks, *map(str, statement.resources)], "statements")
        if document not in (PLACEHOLDER, *stored):
            try:
                check_names(statement, document)
                _check_columns(statement)
            except InvalidInput as error:
                raise InvalidInput(f"Statement {statement.number}: {error.message}", field="statements") from error


def check_names(statement: Statement, document: dict[str, Any]) -> None:
    for text in document["actions"]:
        if actions_named(text).isdisjoint(statement.actions):
            raise InvalidInput(f"{text} goes only with the resource *, in a statement with no row filter or mask.")
    if statement.actions <= SERVER_ACTIONS:
        return
    for pattern in statement.resources:
        if _is_mistaken(statement, pattern):
            raise InvalidInput(f"{pattern} can match no table.{suggestion(pattern)}")


def _is_mistaken(statement: Statement, pattern: NamePattern) -> bool:
    parts, name = pattern.parts, str(pattern)
    if pattern.is_prefix:  # catches ``sales.*`` written for ``lance.sales.*``
        catalogs = Catalog.objects.values_list("name", flat=True)
        return not any(pattern.reaches_below((each,)) for each in catalogs) and _completed(pattern) is not None
    if any(other.reaches_below(parts) for other in statement.resources):
        return False
    if statement.actions.isdisjoint(TABLE_ACTIONS):
        return len(parts) < 2
    if len(parts) < 3:
        return True
    if Table.objects.filter(full_name=name).exists():
        return False
    is_miscased = statement.effect is not Effect.ALLOW and Table.objects.filter(full_name__iexact=name).exists()
    return is_miscased or Namespace.objects.filter(full_name=name).exists()


def _completed(pattern: NamePattern) -> NamePattern | None:
    """The pattern in the default catalog, or in its default namespace, if it matches a table there."""
    for start in ((DEFAULT_CATALOG,), (DEFAULT_CATALOG, "public")):
        longer = NamePattern((*start, *pattern.parts), pattern.is_prefix)
        if next(matching([longer]), None):
            return longer
    return None


def suggestion(pattern: NamePattern) -> str:
    """A hint at what the pattern was probably meant to be, with a leading space, or an empty string."""
    name, meant = str(pattern), _completed(pattern)
    if not pattern.is_prefix:
        for place in (name, f"{DEFAULT_CATALOG}.{name}"):
            if not meant and (Namespace.objects.filter(full_name=place) or Catalog.objects.filter(name=place)):
                return f" Did you mean {place}.*?"
        tables = Table.objects.filter(state=Table.State.PRESENT)
        alike = tables.filter(full_name__iexact=name).first()
        alike = (
            alike
            or tables.filter(full_name__iendswith=f".{join_name(pattern.parts[-1:])}").order_by("full_name").first()
        )
        if meant or alike:
            return f" Did you mean {meant or alike}?"
        if len(pattern.parts) < 3:
            return f" Give the full name, as in {TableRef.parse(name)}, or {name}.* for all that lies inside."
        beside = tables.filter(namespace_name=join_name(pattern.parts[:-1])).values_list("full_name", flat=True)
        return _closest(name, map(str, beside[:1000]), cutoff=0.9)
    return f" Did you mean {meant}?" if meant else ""


def _closest(name: str, names: Iterable[str], cutoff: float = 0.6) -> str:
    return "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, set(names), 1, cutoff))


def matching(patterns: Iterable[NamePattern]) -> Iterator[Table]:
    """The tables that are known under these names."""
    for pattern in patterns:
        starts = [Q(full_name__startswith=start) for start in pattern.spellings()]
        named = Q(*starts, _connector=Q.OR) if pattern.is_prefix else Q(full_name=str(pattern))
        rows = Table.objects.filter(named, state=Table.State.PRESENT).select_related("catalog").order_by("full_name")
        yield from (table for table in all_rows(rows, 100) if pattern.matches(table.ref.parts))


def known_view(table: Table) -> View:
    """The table's current columns or, to avoid waiting for S3, the last recorded ones."""
    row = lineage.stored(table.id) if table.catalog.is_on_s3 else None
    return lineage.last_seen(row) if row else lineage.present_view(table)


def views(patterns: Iterable[NamePattern], look: Look = known_view) -> Iterator[tuple[TableRef, View]]:
    for table in matching(patterns):
        with suppress(LancegateError):
            yield table.ref, look(table)


def _check_columns(statement: Statement) -> None:
    if not statement.narrows:
        return
    exact = [pattern for pattern in statement.resources if not pattern.is_prefix and len(pattern.parts) > 2]
    for catalog, *path, name in (pattern.parts for pattern in exact):
        with suppress(LancegateError):  # another program may have only just written it
            locating.exists(TableRef(catalog, tuple(path), name))
    named = dict(views(exact, lineage.present_view))
    if statement.row_filter is not None:
        check_row_filter(statement.row_filter, {ref: view.schema for ref, view in named.items()})
    patterns = [pattern for pattern in statement.resources if pattern.is_prefix]
    for each in Catalog.objects.all():
        if not each.is_on_s3 and any(pattern.reaches_below((each.name,)) for pattern in patterns):
            with suppress(LancegateError):
                locating.sweep(each)
    if len(named) == len(set(exact)):
        check_masks(statement)
    for table in islice(matching(patterns), _FOLLOWED_AT_ONCE):
        if not table.catalog.is_on_s3:
            with suppress(LancegateError):
                lineage.catch_up(table)


def check_masks(statement: Statement) -> None:
    """Each mask must fit one of the statement's tables, if it has any."""
    unbound, columns = dict(statement.masks), set()
    for _, view in views(statement.resources) if unbound else ():
        columns |= {field.name for field in view.fields}
        for column, mask in list(unbound.items()):
            certain, _ = view.lineage.names_for(column.replace("`", "").casefold(), view.fields)
            if masks.bind(dict.fromkeys(certain, mask), view.schema):
                del unbound[column]
        if not unbound:
            return
    for column in unbound if columns else ():
        tables = ", ".join(map(str, statement.resources))
        raise InvalidInput(f"The mask on {column!r} names no column of {tables}.{_closest(column.casefold(), columns)}")


def check_tags(statement: Statement) -> None:
    """Raise if a masked tag is unused. This only produces a finding, since a policy may come before any tagging."""
    known = set(ColumnTag.objects.values_list("tag", flat=True).distinct())
    for tag in sorted(statement.tag_masks.keys() - known):
        raise InvalidInput(f"No column has the tag {tag!r}.{_closest(tag, known)}")


def check_row_filter(text: str, schemas: dict[TableRef, pa.Schema]) -> None:
    """Check a row filter against these schemas. Variables become NULL, since their types depend on the user."""
    tokens = tokenize_row_filter(text)
    pieces = [
        token.text if token.kind is not Kind.VARIABLE else "(NULL)" if before.text.upper() == "IN" else "NULL"
        for before, token in zip([tokens[0], *tokens], tokens, strict=False)
    ]
    filled = f"({' '.join(pieces)})"
    if problem := scans.syntax_problem(filled):
        raise InvalidInput(f"row_filter: {problem}")
    for ref, schema in schemas.items():
        try:
            filters.planned_filter(schema, list(scan(filled)))
        except InvalidInput as error:
            if isinstance(error, ColumnNotFound) or all(token.kind is not Kind.VARIABLE for token in tokens):
                raise InvalidInput(f"The row_filter does not fit {ref}. {error.message}") from error
