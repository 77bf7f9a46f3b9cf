"""Users, groups and policies as a file, and a policy's history."""

import random

import pytest
import yaml

from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, Forbidden, InvalidInput
from lancegate.records.audit.models import AuditEvent
from lancegate.records.iam import credentials
from lancegate.records.iam.models import Group, Policy, PolicyRevision, User
from lancegate.records.iam.principals import load_all_principals
from lancegate.services.people import iam_effects, iam_files, iam_plans, policies, users
from tests.support import sql
from tests.support.console import OpenForm, session
from tests.support.data import customers
from tests.support.server import fresh_name, grant, run_command

FILE = """\
groups:
- name: support
  limits:
    scans: 1
users:
- name: ada
  groups:
  - support
  attributes:
    country: 'NO'
    tenant: north
  limits:
    sql_seconds: 2.5
- name: admin
  is_admin: true
- name: bo
policies:
- name: readers
  groups:
  - '*'
  statements:
  - effect: allow
    actions:
    - data:SelectTable
    resources:
    - lance.public.*
    row_filter: tenant = ${user.tenant}
    masks:
      email: 'null'
"""


@pytest.fixture
def owner(lab):
    lab.put(customers(2), "people")
    credentials.issue_key(User.objects.get())
    User.objects.update(password="!")
    apply(lab.admin, FILE)
    return lab.admin


def apply(caller, file, **options):
    return iam_plans.apply(caller, iam_plans.plan_file(caller, file, **options))


def effects(caller, file, **options):
    found = iam_plans.plan_file(caller, file, **options).effects
    return {(user, name): tuple(each.difference) for each in found for user in each.users for name in each.resources}


def test_a_file_comes_back_as_it_went_in_and_again_changes_nothing(owner):
    assert iam_plans.export(owner) == FILE
    before = AuditEvent.objects.exclude(after=None).count(), Policy.objects.get().updated_at
    for same in (FILE, "\ufeff# note\r\n" + FILE.replace("\n", "\r\n").replace("'null'", "null"), "users: []"):
        assert apply(owner, same).changes == []
    assert before == (4, Policy.objects.get().updated_at) == (AuditEvent.objects.exclude(after=None).count(), before[1])


def test_a_plan_says_who_gains_and_loses_what_on_which_tables(lab, owner):
    people, unmade = "lance.public.people", "new tables in lance.public.*"
    moved = ((), (), ("data:SelectTable: rows where tenant = 'south' (was rows where tenant = 'north')",))
    assert effects(owner, FILE.replace("north", "south")) == {("ada", people): moved, ("ada", unmade): moved}
    lab.send("CREATE TABLE mart AS SELECT tenant, email AS contact FROM people")
    unmasked = effects(owner, FILE.replace("email: 'null'", "email: hash"))
    assert unmasked["bo", "lance.public.mart"][2][0] == "contact: masked as hash (was masked as null)"
    excepted = effects(owner, FILE.replace("  statements:", "  except_groups: [support]\n  statements:"))
    assert (excepted["ada", people], {user for user, _ in excepted}) == (((), ("data:SelectTable",), ()), {"ada"})
    assert "admin" in effects(owner, "users: [{name: bo, is_admin: true}]")["bo", "the server"][0]
    assert effects(owner, "policies: []", prune=True)["bo", people][1] == ("data:SelectTable",)
    assert iam_plans.export(owner) == FILE


def test_a_plan_names_a_table_that_another_program_has_just_written(lab, owner):
    lab.put(customers(2), "fresh")
    assert ("ada", "lance.public.fresh") in effects(owner, FILE.replace("north", "south"))


@pytest.mark.parametrize("seed", range(3))
def test_a_plan_foresees_the_rights_that_apply_gives(owner, seed):
    chance = random.Random(seed)

    def some(names):
        return chance.sample(names, chance.randrange(len(names) + 1))

    for _ in range(6):
        groups, names = some(["g", "h", "i"]), some(["ada", "bo", "cy"])
        people = [{"name": each, "groups": some(groups), "is_active": chance.random() < 0.8} for each in names]
        rules = [
            {"name": each, "users": some(names), "groups": some([*groups, "*"]), "except_groups": some(groups[:2])}
            | {"statements": [grant("people", effect=chance.choice(["allow", "deny"]))]}
            for each in some(["p", "q", "r"])
        ]
        file = {"groups": [{"name": each} for each in groups], "users": [*people, {"name": "admin", "is_admin": True}]}
        plan = apply(owner, yaml.safe_dump(file | {"policies": rules}), prune=True)
        assert iam_files.current() == plan.after
        assert {each.name: each for each in load_all_principals()} == iam_effects.principals(plan.after)


def test_a_file_that_fails_part_way_changes_nothing(owner, monkeypatch):
    monkeypatch.setattr(policies, "attach", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        apply(owner, FILE.replace("bo", "cy").replace("support", "help").replace("readers", "others"), prune=True)
    assert (iam_plans.export(owner), PolicyRevision.objects.count()) == (FILE, 1)


def test_no_file_locks_out_the_last_admin_or_raises_its_own_author(lab, owner):
    for file in ("users: []", "users: [{name: admin}]", FILE.replace("name: admin", "name: root")):
        with pytest.raises(Conflict, match="last admin"):
            apply(owner, file, prune=True)
    manager = lab.person({"effect": "allow", "actions": ["iam:Manage"], "resources": ["*"]})
    with pytest.raises(Forbidden, match="their own"):
        apply(manager, f"users: [{{name: {manager.user}, is_admin: true}}]")
    with pytest.raises(Forbidden):
        iam_plans.export(Caller("ada", "test"))


def test_a_mistake_is_refused_with_its_place(owner):
    mistakes = {
        "": "at least one of",
        "user: []": "'user' is not one of",
        "users: {ada: {}}": "must be a list",
        "users: [{name: a}, {name: a}]": "twice",
        "users: [{name: a, password: x}]": "'password' is not one of",
        "users: [{name: a, is_admin: 'false'}]": "true or false",
        "users: [{name: a, groups: [nosuch]}]": "no group 'nosuch'",
        "users: [{name: a, limits: {scans: 0}}]": "above 0",
        "users:\n- name: a\n  attributes: {country: NO}": "Line 3: 'NO' is ambiguous",
        "users: [{name: a, attributes: {zip: 0123}}]": "ambiguous",
        "users: []\nusers: []": "Line 2: Each key",
        "users: &a [*a]": "alias",
        "users: " + "[" * 50: "too deeply",
        "users: [!!python/name:os.getcwd '']": "ambiguous",
        FILE.replace("'*'", "*"): "needs quotes",
        FILE.replace("email:", "emial:"): "In the policy 'readers'.*Did you mean email",
    }
    for file, message in mistakes.items():
        with pytest.raises(InvalidInput, match=message):
            iam_plans.plan_file(owner, file)


def test_what_an_identity_provider_says_is_in_no_file(owner, settings):
    settings.OIDC_GROUPS_CLAIM, settings.OIDC_ATTRIBUTE_CLAIMS = "groups", ["tenant"]
    User.objects.filter(name="ada").update(outside_id="issuer ada")
    file = iam_plans.export(owner)
    assert ("north" in file, "- support" in file, apply(owner, file).changes) == (False, False, [])
    apply(owner, "users: [{name: admin, is_admin: true}]", prune=True)
    assert [user.name for user in Group.objects.get().users.all()] == ["ada"]


def test_a_policy_goes_back_to_its_tables_and_users_and_not_to_their_namesakes(lab, owner):
    policies.create_policy(owner, "p", users=["ada", "bo"], statements=[grant("people", effect="deny")])
    policies.delete_policy(owner, "p")
    users.delete_user(owner, "bo")
    users.create_user(owner, "bo")
    lab.send("ALTER TABLE people RENAME TO folk")
    iam_plans.apply(owner, iam_plans.plan_going_back(owner, "p", 1))
    restored = Policy.objects.get(name="p").document()
    assert (restored["users"], restored["statements"][0]["resources"]) == (["ada"], ["lance.public.folk"])


def test_the_commands_export_plan_and_apply(server, admin, stranger, tmp_path):
    name, file = server.put(customers(4)), tmp_path / "iam.yaml"
    user = server.person(grant(name, row_filter="id < 1 + 0"))

    def iam(*arguments, key=admin.key):
        return run_command("iam", *arguments, URL=server.url, KEY=key)

    exported = iam("export").stdout
    assert admin.key not in exported
    file.write_text(exported.replace("id < 1 + 0", "id < 3 + 0"))
    planned = iam("plan", file, "--check")
    assert (planned.returncode, f"{user.name}\n  on lance.public.{name}\n" in planned.stdout) == (3, True)
    assert len(user.rows(name)) == 1
    assert iam("apply", file, "--yes").returncode == 0
    assert len(user.rows(name)) == 3
    for route in ("plan", "apply"):
        stranger.post(f"iam/{route}", 403, file=exported)
    stranger.get("iam/export", 403)
    stranger.get(f"policies/{user.name}/revisions", 403)
    assert [each["number"] for each in admin.list_all(f"policies/{user.name}/revisions")] == [2, 1]
    route = f"/api/v1/policies/{user.name}/revisions/1/restore"
    tag = admin.http.get(route).headers["etag"]
    admin.patch(f"policies/{user.name}", statements=[grant(name)])
    assert admin.http.post(route, headers={"if-match": tag}).status_code == 412
    assert admin.http.post(route).status_code == 200
    assert len(user.rows(name)) == 1


def test_the_console_applies_only_the_plan_that_it_showed(server, admin):
    name, console = server.put(customers(4)), session(server).http
    user, policy = server.person(), fresh_name()
    file = yaml.safe_dump({"policies": [{"name": policy, "users": [user.name], "statements": [grant(name)]}]})
    planned = OpenForm(console, "/people/as-code", OpenForm(console, "/people/as-code").send(file=file))
    assert f"lance.public.{name}" in planned.text.partition("Who gains and loses")[2]
    planned.asked_again(file=file.replace("data:SelectTable", "data:*"), apply="1")
    user.get(f"tables/{name}/rows", 403)
    assert [planned.send(apply="1").status_code for _ in range(2)] == [302, 302]
    admin.delete(f"policies/{policy}")
    assert policy in console.get("/people/policies").text.partition("Deleted policies")[2]
    assert "Revision 2" in console.get(f"/people/policies/{policy}/history").text
    assert OpenForm(console, f"/people/policies/{policy}/history/1", marker="Go back").send().status_code == 302
    assert len(user.rows(name)) == 4

    assert OpenForm(console, f"/tables/{name}/schema/tags?column=email").send(tags="pii, Mail").status_code == 302
    assert [each["tags"] for each in user.get(f"tables/{name}")["columns"]] == [[], [], ["mail", "pii"], []]
    sql.status(admin, f"CREATE TABLE {name}_mart AS SELECT email FROM {name}")
    assert f"{name}_mart" in console.get(f"/tables/{name}/lineage").text
    assert user.get(f"tables/{name}/lineage")["made_into"] == []
    user.call("DELETE", f"tables/{name}/column-tags", 403, column="email", tag="pii")
