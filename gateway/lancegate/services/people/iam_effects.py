"""Who gains and loses what, on which tables, between two setups of users, groups and policies."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from lancegate.core.actions import NAMESPACE_ACTIONS, SERVER_ACTIONS, TABLE_ACTIONS, Action
from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamePattern, NamespaceRef, TableRef
from lancegate.door.access import decisions
from lancegate.door.people import labels
from lancegate.door.transfers import dead_letters
from lancegate.records.catalog.models import Table
from lancegate.records.iam import evaluator
from lancegate.records.iam.evaluator import Decision, Principal, Resource
from lancegate.records.iam.models import EVERYONE
from lancegate.records.iam.statements import parse_statements
from lancegate.records.views.registry import plain_ref, plain_views
from lancegate.services.people.iam_files import Setup

SERVER = "the server"
_UNMADE = "…"  # the suffix of a made-up table name, which only a pattern can match


class Difference(NamedTuple):
    gains: tuple[str, ...]
    loses: tuple[str, ...]
    changes: tuple[str, ...]  # a sentence for each row filter and each mask


@dataclass(frozen=True)
class Effect:
    """What happens to each of these users on each of these tables."""

    users: list[str]
    resources: tuple[str, ...]
    difference: Difference


class _Place(NamedTuple):
    name: str
    resource: Resource
    actions: frozenset[Action]
    decide: Callable[[Principal, Action, Resource], Decision]
    own_key: Hashable = None  # an extra grouping key, where decisions depend on more than the covering statements


def principals(setup: Setup) -> dict[str, Principal]:
    """Each enabled user's principal, as it would be loaded once this setup is stored."""
    policies = [setup["policies"][name] for name in sorted(setup["policies"])]
    held = [
        (parse_statements(each["name"], each["statements"]), set(each["users"]), set(each["groups"]), each)
        for each in policies
    ]
    found = {}
    for name, user in setup["users"].items():
        own = {EVERYONE, *user["groups"]}
        statements = (
            statement
            for parsed, users, groups, policy in ([] if user["is_admin"] else held)
            if (name in users or own & groups) and own.isdisjoint(policy["except_groups"])
            for statement in parsed
        )
        if user["is_active"]:
            found[name] = Principal(name, user["is_admin"], user["attributes"], tuple(statements))
    return found


def between(before: Setup, after: Setup) -> list[Effect]:
    old, new, tables = principals(before), principals(after), _tables()
    alike: dict[Hashable, list[list[_Place]]] = {}
    users: defaultdict[tuple[tuple[str, ...], Difference], list[str]] = defaultdict(list)
    for name in sorted(old.keys() | new.keys()):
        sides = old.get(name, Principal(name)), new.get(name, Principal(name))
        # As text, since 1 and true are equal in Python and not in a filter.
        if sides[0] == sides[1] and len({json.dumps(each.attributes, sort_keys=True) for each in sides}) == 1:
            continue
        if (key := tuple((each.is_admin, each.statements) for each in sides)) not in alike:
            alike[key] = _decided_alike(sides, tables)
        found: defaultdict[Difference, list[str]] = defaultdict(list)
        for places in alike[key]:
            if any(difference := _difference(*sides, places[0])):
                found[difference] += [each.name for each in places]
        for difference, names in found.items():
            users[tuple(sorted(names)), difference].append(name)
    return [Effect(names, resources, difference) for (resources, difference), names in users.items()]


def _tables() -> list[_Place]:
    labelled = labels.labelled_tables(None)
    rows = Table.objects.filter(state=Table.State.PRESENT).values_list("id", "full_name")
    refs = [(table_id, TableRef.parse(str(name))) for table_id, name in rows]
    refs += [(view.id, plain_ref(view)) for view in plain_views()]
    special = {each for each, ref in refs if each in labelled or dead_letters.sources_of(ref)}
    return [_Place(str(ref), ref, TABLE_ACTIONS, decisions.decide, each in special and each) for each, ref in refs]


def _yet_to_be_made(patterns: Iterable[NamePattern], existing: set[str]) -> Iterator[_Place]:
    """A made-up name for each pattern, to stand for the tables that will match it later.

    Such a table has no tags yet, so the evaluator alone decides, and masks on tags are shown as they are written.
    """
    for pattern in patterns:
        parts, name = pattern.parts, str(pattern)
        if pattern.is_prefix:
            parts, name = (*parts[:-1], parts[-1] + _UNMADE, *[_UNMADE] * (3 - len(parts))), f"new tables in {pattern}"
        with suppress(InvalidInput):
            if len(parts) < 3:
                yield _Place(name, NamespaceRef(parts[0], parts[1:]), NAMESPACE_ACTIONS, evaluator.decide)
            elif name not in existing:
                ref = TableRef(parts[0], parts[1:-1], parts[-1])
                yield _Place(name, ref, TABLE_ACTIONS | NAMESPACE_ACTIONS, evaluator.decide)


def _decided_alike(sides: tuple[Principal, Principal], tables: list[_Place]) -> list[list[_Place]]:
    """Group the tables that the same statements cover, so that one decision can stand for each group."""
    statements = [each for side in sides for each in side.statements]
    patterns = {pattern for each in statements for pattern in each.resources}
    if any(side.is_admin for side in sides):
        patterns.add(NamePattern.parse("*"))
    found = defaultdict(list)
    for place in [*tables, *_yet_to_be_made(sorted(patterns, key=str), {each.name for each in tables})]:
        assert place.resource is not None
        covered = tuple(each.covers(place.resource.parts) for each in statements)
        found[covered, place.actions, place.own_key].append(place)
    return [[_Place(SERVER, None, SERVER_ACTIONS, evaluator.decide)], *found.values()]


def _difference(before: Principal, after: Principal, place: _Place) -> Difference:
    def allowed(principal: Principal) -> dict[str, Decision]:
        decided = {each: place.decide(principal, each, place.resource) for each in Action if each in place.actions}
        found = {str(action): decision for action, decision in decided.items() if decision.allowed}
        found |= {each: replace(found[each], row_filters=()) for each in NAMESPACE_ACTIONS & found.keys()}
        return found | ({"admin": Decision(True, "")} if principal.is_admin and place.resource is None else {})

    def only_in(one: dict[str, Decision], other: dict[str, Decision]) -> tuple[str, ...]:
        names = [name for name in one if name not in other]
        return tuple(name for name in names if name != Action.READ_HISTORY or Action.SELECT not in names)

    old, new = allowed(before), allowed(after)
    changes = [*_row_changes(old, new), *_mask_changes(old.get(Action.SELECT), new.get(Action.SELECT))]
    if Action.SELECT in new.keys() - old.keys() and Action.READ_HISTORY not in new:
        changes.append("only the latest version")
    return Difference(only_in(new, old), only_in(old, new), tuple(changes))


def _rows(decision: Decision) -> str:
    def joined(word: str, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else f" {word} ".join(f"({part})" for part in sorted(parts))

    if not all(decision.row_filters):
        return "no rows"
    groups = [joined("OR", list(group)) for group in decision.row_filters]
    return f"rows where {joined('AND', groups)}" if groups else "all rows"


def _row_changes(old: dict[str, Decision], new: dict[str, Decision]) -> Iterator[str]:
    actions = defaultdict(list)
    for action, decision in new.items():
        if action != Action.READ_HISTORY and _rows(decision) != _rows(old.get(action, Decision(True, ""))):
            actions[_rows(decision), _rows(old[action]) if action in old else None].append(action)
    for (now, then), names in actions.items():
        yield f"{', '.join(names)}: {now}" + (f" (was {then})" if then else "")


def _mask_changes(old: Decision | None, new: Decision | None) -> Iterator[str]:
    then, now = (
        {key.casefold(): f"masked as {mask}" for key, mask in each.masks.items()} if each else {} for each in (old, new)
    )
    for key in sorted(then.keys() | now.keys()) if new else ():
        if then.get(key) != now.get(key):
            yield f"{key}: {now.get(key, 'unmasked')}" + (f" (was {then.get(key, 'unmasked')})" if old else "")
