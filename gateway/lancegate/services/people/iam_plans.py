"""Brings users, groups and policies to what a file says, or a policy to an earlier form: all of it, or nothing."""

import difflib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import Changed, Conflict, InvalidInput, LancegateError, NotFound
from lancegate.core.guards import State
from lancegate.core.processes import locks
from lancegate.door.access import decisions
from lancegate.door.catalogs import locating
from lancegate.door.people import policy_checks, rule_findings
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import EVERYONE, ApiKey, Group, Policy, User
from lancegate.services.people import iam_effects, iam_files, limits, policies, policy_history, users
from lancegate.services.people.iam_changes import Model, recorded
from lancegate.services.people.iam_effects import Effect
from lancegate.services.people.iam_files import KINDS, Entry, Setup

_MODELS: dict[str, Model] = {"groups": Group, "users": User, "policies": Policy}
# The keys that refer to other entries, each mapped to the section that holds those entries.
_REFERENCES = {"users": "users", "groups": "groups", "except_groups": "groups"}


@dataclass(frozen=True)
class Change:
    section: str
    name: str
    verb: str  # create, change or delete
    diff: list[str]  # the entry's lines in the file, each prefixed with a space, + or -

    @property
    def kind(self) -> str:
        return KINDS[self.section]


@dataclass(frozen=True)
class Plan:
    changes: list[Change]
    effects: list[Effect]
    before: Setup
    after: Setup
    # The original save times of the row filters that are restored from a revision.
    filters_saved_at: Mapping[str, float] = field(default_factory=dict)

    @property
    def state(self) -> State:
        """A digest of all that the plan shows, so that only this plan is applied."""
        return State("iam", self.changes, self.effects)


def export(caller: Caller) -> str:
    decisions.require_to_look(caller, Action.MANAGE_IAM, "export users, groups and policies")
    return iam_files.text_of(iam_files.current())


def plan_file(caller: Caller, file: str, *, prune: bool = False) -> Plan:
    """Plan the file's changes. Each entry wholly replaces the one of the same name.

    ``prune`` also deletes the entries that the file omits, but only in the sections that it has.
    """
    decisions.require_to_look(caller, Action.MANAGE_IAM, "plan a file")
    given, before = iam_files.read(file), iam_files.current()
    _find_new_tables()
    after = {section: {} if prune and section in given else dict(before[section]) for section in KINDS}
    after["users"] |= {name: user for name, user in before["users"].items() if user["single_sign_on"]}
    for section in KINDS:
        after[section] |= given.get(section, {})
    _check_an_admin_remains(after)
    for section, entries in given.items():
        for name, entry in entries.items():
            with iam_files.blaming(section, name):
                after[section][name] = _checked(section, entry, before[section].get(name), after)
    after = {section: {name: _pruned(each, after) for name, each in after[section].items()} for section in KINDS}
    own, later = before["users"][caller.user], after["users"].get(caller.user)
    if later and any(own[key] != later[key] for key in ("groups", "attributes", "is_admin")):
        users.refuse_own_change(caller)
    return Plan(_changes(before, after), iam_effects.between(before, after), before, after)


def plan_going_back(caller: Caller, name: str, number: int) -> Plan:
    """Plan a policy's rollback. Users and groups deleted since are left out, even if their names were reused."""
    revision = policy_history.list_revisions(caller, name).filter(number=min(number, 2**31 - 1)).first()
    if revision is None:
        raise NotFound(f"The policy {name!r} has no revision {number}.")
    if revision.document is None:
        raise InvalidInput(f"Revision {number} is the policy's deletion. Go back to one before it.")
    older = Q(created_at__lte=revision.time)
    then: Setup = {
        "users": {each.name: {} for each in User.objects.filter(older)},
        "groups": {each.name: {} for each in Group.objects.filter(older)},
    }
    before = iam_files.current()
    _find_new_tables()
    after = before | {"policies": before["policies"] | {name: _pruned(revision.document, then)}}
    return Plan(_changes(before, after), iam_effects.between(before, after), before, after, revision.filters_saved_at)


def _find_new_tables() -> None:
    """Find the tables that other programs have just written in folders, as a pattern covers those too."""
    for catalog in Catalog.objects.all():
        if not catalog.is_on_s3:
            with suppress(LancegateError):
                locating.find_new(catalog)


def _check_an_admin_remains(after: Setup) -> None:
    """Refuse a setup in which no admin can sign in. A user whom the file creates has no password or key yet."""
    admins = [name for name, user in after["users"].items() if user["is_admin"] and user["is_active"]]
    keys = ApiKey.objects.filter(scope__isnull=True).exclude(expires_at__lte=timezone.now())
    found = User.objects.filter(name__in=admins)
    if not any(each.has_usable_password() or each.outside_id or keys.filter(user=each).exists() for each in found):
        raise Conflict(
            "The file would lock out the last admin. Keep one who is enabled, and who has a password or a key already.",
            field="file",
        )


def _checked(section: str, entry: Entry, stored: Entry | None, after: Setup) -> Entry:
    """The entry, checked. A single sign-on user's also gets the groups and attributes that their provider decides."""
    for key, among in _REFERENCES.items():
        everyone = EVERYONE if (section, key) == ("policies", "groups") else None
        if missing := [name for name in entry.get(key, ()) if name not in after[among] and name != everyone]:
            raise InvalidInput(f"There would be no {KINDS[among]} {missing[0][:200]!r}. Add it under {among}.")
    if section == "policies":
        policy_checks.check(entry["name"], entry["statements"], stored["statements"] if stored else ())
    elif entry["limits"] != (stored and stored["limits"]):
        limits.checked(entry["limits"])
    if section != "users" or not (entry["single_sign_on"] or (stored and stored["single_sign_on"])):
        return entry
    if not (stored and stored["single_sign_on"]):
        raise InvalidInput("No such user has come in by single sign-on. Let them sign in once, or leave them out.")
    entry, provided = entry | {"single_sign_on": True}, iam_files.from_provider(stored)
    if any(iam_files.from_provider(entry).values()):
        raise InvalidInput("Leave out the groups and attributes that the identity provider gives.")
    return entry | {
        "groups": entry["groups"] or provided["groups"],
        "attributes": entry["attributes"] | provided["attributes"],
    }


def _pruned(entry: Entry, setup: Setup) -> Entry:
    """The entry without the users and groups that the setup lacks."""
    return entry | {
        key: [name for name in entry[key] if name in setup[among] or name == EVERYONE]
        for key, among in _REFERENCES.items()
        if key in entry
    }


def _changes(before: Setup, after: Setup) -> list[Change]:
    """The changes, in an order in which they can be made."""
    found = []
    for section in KINDS:
        for name in sorted(before[section].keys() | after[section].keys()):
            old, new = before[section].get(name), after[section].get(name)
            if json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
                verb = "create" if old is None else "delete" if new is None else "change"
                found.append(Change(section, name, verb, diff(section, old, new)))
    return sorted(found, key=lambda change: change.verb == "delete")


def diff(section: str, old: Entry | None, new: Entry | None) -> list[str]:
    before, after = (iam_files.entry_text(section, each).split("\n")[:-1] for each in (old, new))
    lines = difflib.unified_diff(before, after, n=8)
    return [" …" if line.startswith("@@") else line for line in list(lines)[3:]]


def apply(caller: Caller, plan: Plan) -> Plan:
    """Apply the plan, with an audit record for each change. An empty plan writes nothing."""
    caller.expects.check(plan.state)
    if not plan.changes:
        return plan
    events = decisions.require_to_manage_all(caller, [f"{c.verb} the {c.kind} {c.name}" for c in plan.changes])
    with locks.hold("admins"), locks.hold("grants"), transaction.atomic():
        list(Policy.objects.select_for_update().values_list("pk"))
        if iam_files.current() != plan.before:
            raise Changed("Users, groups or policies were changed meanwhile, so nothing was done. Try again.")
        for event, change in zip(events, plan.changes, strict=True):
            with recorded(event, _MODELS[change.section], change.name):
                _make(caller, plan, change)
    for policy in Policy.objects.filter(name__in=[each.name for each in plan.changes if each.section == "policies"]):
        rule_findings.review(policy)
    return plan


def _make(caller: Caller, plan: Plan, change: Change) -> None:
    model: Any = _MODELS[change.section]
    row = model.objects.filter(name=change.name).first() or model(name=change.name)
    entry = plan.after[change.section].get(change.name)
    if entry is None:
        row.delete()
    elif isinstance(row, Policy):
        row.filters_saved_at |= plan.filters_saved_at
        policies.set_statements(row, entry["statements"])
        row.save()
        policies.attach(row, entry["users"], entry["groups"], entry["except_groups"])
    elif isinstance(row, User):
        if change.verb == "create":
            row.set_unusable_password()
        row.session_generation += row.is_active != entry["is_active"]
        for key in ("is_admin", "is_active", "attributes", "limits"):
            setattr(row, key, entry[key])
        row.save()
        row.groups.set(Group.objects.filter(name__in=entry["groups"]))
    else:
        row.limits = entry["limits"]
        row.save()
    if change.section == "policies":
        policy_history.note(caller, change.name)
