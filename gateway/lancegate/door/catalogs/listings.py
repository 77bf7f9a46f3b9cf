"""Lists catalogs, namespaces and tables. A caller sees only the names that they may use."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from uuid import UUID

from django.db.models import Q, QuerySet

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, LancegateError, NamespaceNotFound
from lancegate.core.names import NamespaceRef, TableRef, split_name
from lancegate.core.paging import Page, all_rows, take_page
from lancegate.core.versions import Summary
from lancegate.door.access import decisions
from lancegate.door.catalogs import stores, summaries
from lancegate.engine.snapshots import has_versions
from lancegate.records.catalog import registry
from lancegate.records.catalog.models import Catalog, Namespace, Table
from lancegate.records.iam import evaluator
from lancegate.records.iam.principals import principal_of

LIST = "catalog:List"  # only a label in the audit log: listing needs no right of its own
_CHUNK = 500
_MOST_SPELLINGS = 200  # SQLite nests a query's ORs, and refuses one that is 1,000 deep


@dataclass(frozen=True)
class ListedTable:
    ref: TableRef
    id: UUID
    summary: Summary | None = None  # None if the caller may not read the table, or it is unreadable
    problem: str | None = None


def list_catalogs(caller: Caller) -> list[Catalog]:
    decisions.note_read(caller, LIST, None, "catalogs")
    principal, manages = principal_of(caller), decisions.may(caller, Action.MANAGE_CATALOGS)
    catalogs = Catalog.objects.order_by("name")
    return [each for each in catalogs if manages or evaluator.may_enter(principal, NamespaceRef(each.name))]


def check_namespace(caller: Caller, ref: NamespaceRef) -> None:
    """Raise unless the catalog or namespace exists. One that the caller cannot enter is shown as empty either way."""
    if not evaluator.may_enter(principal_of(caller), ref):
        return
    registry.get_catalog(ref.catalog)
    if ref.path and not Namespace.objects.filter(full_name=str(ref)).exists():
        raise NamespaceNotFound(f"There is no namespace {ref}.")


def meant_namespace(caller: Caller, ref: NamespaceRef) -> NamespaceRef:
    """Resolve a name from a SQL tool, which has one level of schemas and writes the nested ``a.b`` as ``"a.b"``.

    A namespace with exactly that name takes precedence. One that the caller cannot enter is treated as missing.
    """
    if len(ref.path) != 1 or "." not in ref.path[0]:
        return ref
    try:
        nested = NamespaceRef(ref.catalog, split_name(ref.path[0]))
    except InvalidInput:
        return ref
    usable = (each for each in (ref, nested) if evaluator.may_enter(principal_of(caller), each))
    return next((each for each in usable if Namespace.objects.filter(full_name=str(each)).exists()), ref)


def namespace_properties(caller: Caller, ref: NamespaceRef | None) -> dict[str, str]:
    """Return a namespace's properties (None means the server). A refusal does not reveal whether it exists."""
    if ref is not None and not evaluator.may_enter(principal_of(caller), ref):
        decisions.refuse(caller, Action.SELECT, ref, "No policy allows anything in it.", "describe")
    decisions.note_read(caller, LIST, ref, "describe")
    if ref is None:
        return {}
    check_namespace(caller, ref)
    return dict(Namespace.objects.filter(full_name=str(ref)).values_list("properties", flat=True).first() or {})


def list_namespaces(caller: Caller, within: NamespaceRef | None, *, recursive: bool = False) -> list[NamespaceRef]:
    decisions.note_read(caller, LIST, within, "namespaces")
    rows = Namespace.objects.all()
    if within is not None:
        check_namespace(caller, within)
        rows = rows.filter(full_name__startswith=f"{within}.") if recursive else rows.filter(parent_name=str(within))
    principal = principal_of(caller)
    refs = map(NamespaceRef.parse, rows.values_list("full_name", flat=True))
    visible = (ref for ref in refs if _is_inside(ref.parts, within) and evaluator.may_enter(principal, ref))
    return sorted(visible, key=lambda ref: ref.parts)


def candidates(caller: Caller) -> QuerySet[Table]:
    """The tables that the caller's allow statements might match, so that the rest need not be authorized one by one."""
    principal = principal_of(caller)
    statements = [principal.scope] if principal.scope else principal.statements
    patterns = {pattern for each in statements if each.allows for pattern in each.resources}
    starts = {start for pattern in patterns if pattern.is_prefix for start in pattern.spellings()}
    if principal.is_admin or len(starts) > _MOST_SPELLINGS:
        return Table.objects.all()
    named = Q(full_name__in=[str(pattern) for pattern in patterns if not pattern.is_prefix])
    return Table.objects.filter(Q(named, *(Q(full_name__startswith=start) for start in starts), _connector=Q.OR))


def _candidates_within(caller: Caller, within: NamespaceRef | None, recursive: bool) -> QuerySet[Table]:
    decisions.note_read(caller, LIST, within, "tables")
    rows = candidates(caller)
    if within is None:
        return rows
    check_namespace(caller, within)
    return rows.filter(full_name__startswith=f"{within}.") if recursive else rows.filter(namespace_name=str(within))


def usable_tables(
    caller: Caller, within: NamespaceRef | None, *, search: str = "", after: str = ""
) -> Iterator[ListedTable]:
    """The tables that the caller may use, in order of full name, from the one that follows ``after``."""
    rows = _candidates_within(caller, within, recursive=True).filter(state=Table.State.PRESENT)
    if search:
        rows = rows.filter(full_name__icontains=search)
    principal = principal_of(caller)
    named = rows.order_by("full_name").values_list("full_name", "id", named=True)
    listed = (ListedTable(TableRef.parse(name), table_id) for name, table_id in all_rows(named, _CHUNK, after))
    return (each for each in listed if _is_inside(each.ref.parts, within) and evaluator.may_use(principal, each.ref))


def table_names(
    caller: Caller, within: NamespaceRef | None, *, recursive: bool, declared: bool, after: tuple[str, ...] = ()
) -> Iterator[TableRef]:
    """The tables that the caller may use, ordered by the parts of their names, however those are quoted.

    ``declared`` includes those that have a name and a location but no version yet.
    """
    rows = _candidates_within(caller, within, recursive).filter(state__in=(Table.State.PRESENT, Table.State.DECLARED))
    unwritten = set() if declared else _unwritten(rows, within)
    stored = (str(name) for name in rows.values_list("full_name", flat=True) if name not in unwritten)
    names = sorted(split_name(name) if '"' in name else tuple(name.split(".")) for name in stored)
    refs = (TableRef(name[0], name[1:-1], name[-1]) for name in names if name > after and _is_inside(name, within))
    principal = principal_of(caller)
    return (ref for ref in refs if evaluator.may_use(principal, ref))


def _unwritten(rows: QuerySet[Table], within: NamespaceRef | None) -> set[str]:
    """The declared tables that still have no version. Storage is checked, but not S3 when listing all catalogs."""
    declared = rows.filter(state=Table.State.DECLARED).select_related("catalog")
    return {
        str(row)
        for row in declared
        if (within is None and row.catalog.is_on_s3) or not has_versions(stores.location_of(row))
    }


def list_tables(
    caller: Caller, within: NamespaceRef | None, *, search: str = "", after: str = "", limit: int
) -> Page[ListedTable]:
    """A page of tables, each with its summary or with the reason that it cannot be read."""
    page = take_page(usable_tables(caller, within, search=search, after=after), limit, lambda each: each.ref)
    registry.load_tables(each.id for each in page.items)
    readable = [each.ref for each in page.items if decisions.may(caller, Action.SELECT, each.ref)]
    found = summaries.gather(caller, readable, is_patient=within is not None)
    return Page([_with_summary(each, found.get(each.ref)) for each in page.items], page.next_after)


def _with_summary(listed: ListedTable, found: Summary | LancegateError | None) -> ListedTable:
    return (
        replace(listed, problem=found.message) if isinstance(found, LancegateError) else replace(listed, summary=found)
    )


def _is_inside(name: tuple[str, ...], namespace: NamespaceRef | None) -> bool:
    """Whether the name lies in the namespace. Queries need this recheck, as SQLite's prefix match ignores case."""
    return namespace is None or name[: len(namespace.parts)] == namespace.parts
