"""Updates policy statements when what they name is renamed. No rename lifts a deny, a filter or a mask."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from lancegate.core.actions import TABLE_ACTIONS
from lancegate.core.errors import Conflict
from lancegate.core.names import NamePattern, NamespaceRef, TableRef
from lancegate.records.iam import evaluator
from lancegate.records.iam.evaluator import Principal
from lancegate.records.iam.models import ApiKey, Policy, PolicyRevision
from lancegate.records.iam.principals import load_all_principals, load_all_statements
from lancegate.records.iam.statements import Statement
from lancegate.records.labels.models import ColumnOrigin

Moved = Callable[[str], str]


def carry_statements(moved: Moved, keeps_old: Callable[[str], bool] = lambda name: False) -> None:
    """Pass every statement's resources through ``moved``. Call it in the transaction that renames."""

    def carried(names: list[str]) -> list[str]:
        later = [each for name in names for each in ([name, moved(name)] if keeps_old(name) else [moved(name)])]
        return names if later == names else list(dict.fromkeys(later))

    _rewrite(lambda statement: statement | {"resources": carried(statement["resources"])})
    for name in list(ColumnOrigin.objects.values_list("source_name", flat=True).distinct()):
        if moved(name) != name:
            ColumnOrigin.objects.filter(source_name=name).update(source_name=moved(name))


def _rewrite(rewritten: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Rewrite every policy's statements, every key's scope, and past revisions too, as a policy may revert to one."""
    for policy in Policy.objects.select_for_update():
        if (statements := list(map(rewritten, policy.statements))) != policy.statements:
            policy.statements = statements
            policy.save()
    for revision in PolicyRevision.objects.select_for_update().filter(document__isnull=False):
        earlier = revision.document or {}
        if (statements := list(map(rewritten, earlier["statements"]))) != earlier["statements"]:
            revision.document = earlier | {"statements": statements}
            revision.save(update_fields=["document"])
    for key in ApiKey.objects.select_for_update().filter(scope__isnull=False):
        if key.scope and (scope := rewritten(key.scope)) != key.scope:
            key.scope = scope
            key.save(update_fields=["scope"])


def check_nothing_lifted(
    old: TableRef | NamespaceRef, new: TableRef | NamespaceRef, moved: Moved, tables: Iterable[TableRef] = ()
) -> None:
    """Raise if a rule would stop applying even after ``carry_statements``. ``tables`` are a namespace's tables."""

    def carried(statement: Statement) -> Statement:
        return replace(statement, resources=tuple(NamePattern.parse(moved(str(each))) for each in statement.resources))

    def renamed(name: tuple[str, ...]) -> tuple[str, ...]:
        return (*new.parts, *name[len(old.parts) :])

    refusal = f"{old} cannot be renamed to {new}"
    tables = [old] if isinstance(old, TableRef) else list(tables)
    names = [table.parts for table in tables]
    if isinstance(old, NamespaceRef):
        names.append((*old.parts, ""))  # stands for tables that will be created later
    binding = [each for each in load_all_statements() if each.protects and any(map(each.covers, names))]
    for statement in binding:
        later = carried(statement)
        if any(statement.covers(name) and not later.covers(renamed(name)) for name in names):
            raise Conflict(f"{refusal}: {statement} would no longer apply. Add the new name to it first.", field="name")
    filtering = {str(each) for each in binding if each.row_filter is not None}
    for principal in load_all_principals() if filtering else ():
        if not filtering.isdisjoint(map(str, principal.statements)):
            afterwards = replace(principal, statements=tuple(map(carried, principal.statements)))
            for table in tables:
                catalog, *path, name = renamed(table.parts)
                if wider := _wider_allow(principal, table, afterwards, TableRef(catalog, tuple(path), name)):
                    raise Conflict(f"{refusal}: {wider} would admit rows that a row filter now hides.", field="name")


def _wider_allow(principal: Principal, table: TableRef, afterwards: Principal, target: TableRef) -> Statement | None:
    """An allow at the new name that would admit rows that a filter now hides, if any. Allows are additive."""
    for action in TABLE_ACTIONS & {action for each in principal.statements for action in each.actions}:
        before, after = evaluator.decide(principal, action, table), evaluator.decide(afterwards, action, target)
        holds = (any(set(each) <= set(group) for each in after.row_filters) for group in before.row_filters)
        if after.allowed and not all(holds):
            earlier = set(map(str, before.statements))
            return next((each for each in after.statements if str(each) not in earlier), after.statements[0])
    return None


def extend_statements(old: TableRef, new: TableRef) -> None:
    """Make the statements that name ``old``, and every deny, filter and mask that covers it, cover ``new`` too."""

    def extended(statement: dict[str, Any]) -> dict[str, Any]:
        patterns = list(map(NamePattern.parse, statement["resources"]))
        restricts = statement.get("effect", "allow") != "allow" or statement.get("row_filter") or statement.get("masks")
        binds = any(each.matches(old.parts) and (restricts or not each.is_prefix) for each in patterns)
        if not binds or any(each.matches(new.parts) for each in patterns):
            return statement
        return statement | {"resources": [*statement["resources"], str(new)]}

    _rewrite(extended)
