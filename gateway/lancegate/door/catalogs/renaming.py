"""When a table is renamed, updates what refers to it by name: policy statements, webhooks and the trash."""

from collections.abc import Callable
from dataclasses import replace

from django.db import transaction

from lancegate.core.names import NamePattern, NamespaceRef, TableRef
from lancegate.records.catalog.models import Catalog, DroppedTable, Namespace, Table
from lancegate.records.iam.renames import carry_statements, check_nothing_lifted, extend_statements
from lancegate.records.jobs.models import Webhook
from lancegate.records.lineage.models import FormerName


def follow_table(old: TableRef, new: TableRef) -> None:
    """Call it in the transaction that renames. A table of the old name that is in the trash keeps its rules."""
    check_nothing_lifted(old, new, _exactly(old, new))
    if DroppedTable.objects.filter(table__catalog__name=old.catalog, name=list(old.parts[1:])).exists():
        extend_statements(old, new)
    else:
        is_shared = Namespace.objects.filter(full_name=str(old)).exists()
        carry_statements(_exactly(old, new), lambda name: is_shared)
    carry_webhooks(_exactly(old, new))


def begin_namespace(old: NamespaceRef, new: NamespaceRef) -> None:
    """Start a namespace's rename. Its tables move one by one, so statements name both until ``finish_namespace``."""
    carry_statements(within(old.parts, new.parts), lambda name: True)
    carry_webhooks(within(old.parts, new.parts))


@transaction.atomic
def finish_namespace(old: NamespaceRef, new: NamespaceRef) -> None:
    is_shared = Table.objects.filter(full_name=str(old)).exists()
    carry_statements(
        within(old.parts, new.parts), lambda name: is_shared and NamePattern.parse(name).parts == old.parts
    )


def share_rules(old: TableRef, new: TableRef) -> None:
    """Extend a dropped table's rules to its new name. The old name keeps them, as another table may have it by now."""
    if old != new:
        extend_statements(old, new)
        check_nothing_lifted(old, new, lambda name: name)
        moved = _exactly(old, new)
        _rewrite_webhooks(lambda name: [name, moved(name)])


def follow_location(catalog: Catalog, path: str, new: TableRef) -> None:
    """Extend the rules on a deregistered location's former names to its new one, since that amounts to a rename."""
    released = catalog.tables.filter(path=path, state=Table.State.RELEASED)
    for former in FormerName.objects.filter(table_id__in=released.values("id")):
        with transaction.atomic():
            extend_statements(TableRef(catalog.name, tuple(former.name[:-1]), former.name[-1]), new)


def carry_webhooks(moved: Callable[[str], str]) -> None:
    _rewrite_webhooks(lambda name: [moved(name)])


def _rewrite_webhooks(rewritten: Callable[[str], list[str]]) -> None:
    for webhook in Webhook.objects.select_for_update():
        tables = list(dict.fromkeys(name for each in webhook.tables for name in rewritten(each)))
        if tables != webhook.tables:
            webhook.tables = tables
            webhook.save(update_fields=["tables"])


def _exactly(old: TableRef, new: TableRef) -> Callable[[str], str]:
    exact = NamePattern(old.parts, is_prefix=False)
    return lambda name: str(new) if NamePattern.parse(name) == exact else name


def within(old: tuple[str, ...], new: tuple[str, ...]) -> Callable[[str], str]:
    """Moves the names and patterns that lie inside a catalog or a namespace."""

    def moved(name: str) -> str:
        pattern = NamePattern.parse(name)
        is_inside = pattern.parts[: len(old)] == old and not (pattern.is_prefix and len(pattern.parts) == len(old))
        return str(replace(pattern, parts=(*new, *pattern.parts[len(old) :]))) if is_inside else name

    return moved
