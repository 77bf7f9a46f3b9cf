"""Statements that grant nothing, and the group of everyone."""

import random

import pyarrow as pa
import pytest

from lancegate.core.actions import TABLE_ACTIONS, Action, Mask
from lancegate.core.errors import InvalidInput
from lancegate.core.names import NamespaceRef, TableRef
from lancegate.records.iam.evaluator import Principal, decide, may_enter, may_use
from lancegate.records.iam.scopes import parse_scope
from lancegate.records.iam.statements import parse_statements
from tests.support import sql
from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.server import fresh_name, grant

TABLES = list(map(TableRef.parse, ("lance.public.docs", "lance.public.pay", "lance.hr.pay", "other.hr.staff")))
PLACES = list(map(NamespaceRef.parse, ("lance", "lance.hr", "other")))
PATTERNS = ["*", "lance.*", "lance.hr.*", "lance.public.p*", *map(str, TABLES)]
ACTIONS = ["*", "data:*", "table:*", *(each for each in Action if each != Action.READ_HISTORY)]
FILTERS = ["a", "b", "c", "${user.flag}", "${user.missing}"]
ROWS = [{name for bit, name in enumerate(("a", "b", "c")) if number >> bit & 1} for number in range(8)]


def restrict(table, actions="data:SelectTable", **rules):
    return grant(table, actions, effect="restrict", **rules)


def random_statement(chance, effect):
    statement = {"effect": effect, "actions": chance.sample(ACTIONS, 3), "resources": chance.sample(PATTERNS, 2)}
    if effect == "deny":
        return statement | {"actions": [chance.choice([*ACTIONS, *[Action.READ_HISTORY] * 9])]}
    masks = {key: chance.choice(list(Mask)) for key in chance.sample(["x", "y", "tag:pii"], chance.randrange(1, 3))}
    rules = [{"row_filter": chance.choice(FILTERS)}, {"masks": masks}, {"row_filter": "a", "masks": masks}]
    return statement | chance.choice(rules + [{}, {}, {"keeps_row_filters": True}] * (effect == "allow"))


def admitted(decision):
    """Each filter is the name of a fact that is true of some rows."""
    return {
        frozenset(row) for row in ROWS if all({*row, "TRUE"} & {*map(str.strip, one)} for one in decision.row_filters)
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_restriction_never_widens_anything_and_no_allow_lifts_it(seed):
    chance, narrowed = random.Random(seed), 0
    for _ in range(150):
        held = [
            random_statement(chance, each) for each in chance.choices(["allow", "deny", "restrict"], [5, 1, 1], k=4)
        ]
        added = random_statement(chance, "restrict")
        scope = parse_scope({"actions": ["data:*"], "resources": ["lance.*"]}) if chance.random() < 0.2 else None
        more = chance.sample([*held, added], 5)
        before, after = (Principal("u", False, {"flag": True}, parse_statements("p", s), scope) for s in (held, more))
        alone = Principal(
            "u", False, {"flag": True}, parse_statements("p", [grant("lance.*", "*") | {"resources": ["*"]}, added])
        )
        assert [may_use(before, each) for each in TABLES] == [may_use(after, each) for each in TABLES]
        assert [may_enter(before, each) for each in PLACES] == [may_enter(after, each) for each in PLACES]
        for action in Action:
            for resource in TABLES if action in TABLE_ACTIONS else [None, *PLACES]:
                old, new = decide(before, action, resource), decide(after, action, resource)
                assert (old.allowed, old.hides_history) == (new.allowed, new.hides_history)
                for wider in (old, decide(alone, action, resource)) if new.allowed else ():
                    assert admitted(new) <= admitted(wider)
                    assert all(mask.or_stricter(new.masks[key]) == new.masks[key] for key, mask in wider.masks.items())
                narrowed += admitted(new) < admitted(old)
    assert narrowed > 50


def test_a_restriction_on_reading_binds_even_one_who_may_only_delete():
    user = Principal(
        "u", statements=parse_statements("p", [grant("docs", "data:DeleteTable"), restrict("docs", row_filter="a")])
    )
    assert decide(user, Action.DELETE, TABLES[0]).row_filters == (("a",),)
    assert not decide(user, Action.SELECT, TABLES[0]).allowed


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        (restrict("docs"), "needs a row_filter or masks"),
        (restrict("docs", masks={"a": "null"}, keeps_row_filters=True), "goes on an allow"),
        (restrict("docs", masks={"tag:": "null"}), "cannot name a column tag"),
        (restrict("docs", "data:ReadHistory", row_filter="a"), "every version"),
    ],
)
def test_a_restriction_that_would_not_do_what_it_says_is_refused(statement, named):
    with pytest.raises(InvalidInput, match=named):
        parse_statements("p", [statement])


@pytest.fixture
def for_everyone(admin):
    """Makes a policy for the group *, which must not outlive its test."""
    names = []

    def make(*statements, **others):
        names.append(admin.post("policies", name=fresh_name(), groups=["*"], statements=statements, **others)["name"])
        return names[-1]

    yield make
    for name in names:
        admin.delete(f"policies/{name}")


def test_one_restriction_holds_on_every_way_in_for_reads_and_writes(server, admin, stranger, for_everyone):
    stem, group = fresh_name(), admin.post("groups", name=fresh_name())["name"]
    policy = for_everyone(restrict(f"{stem}*", masks={"tag:pii": "redact"}, **NORTH_ONLY), except_groups=[group])
    name, videos = server.put(customers(4), f"{stem}_a"), server.put(clips([b"n", b"s"]), f"{stem}_b")
    admin.post(f"tables/{name}/column-tags", 204, columns=["email"], tag="PII")
    user, exempt = (server.person(grant(f"{stem}*", "data:* table:* storage:Direct")) for _ in range(2))
    admin.patch(f"groups/{group}", users=[exempt.name])
    seen = [{"id": 0, "email": "***"}, {"id": 2, "email": "***"}]

    assert user.rows(name, column=["id", "email"]) == sql.rows(user, f"SELECT id, email FROM {name}") == seen
    assert user.connect().open_table(name).search().select(["id", "email"]).to_list() == seen
    assert user.scoped("data:SelectTable", name).rows(name, column=["id", "email"]) == seen
    assert [user.blob(videos, key).status_code for key in (0, 1)] == [200, 404]
    user.post("blob-links", 404, table=videos, column="media", key_column="id", key_value="1", expires_in=60)
    assert "location" not in user.http.post(f"/v1/table/lance$public${videos}/describe", json={}).json()
    for free in (admin, exempt, admin.scoped("data:SelectTable", name)):
        assert [row["email"][:6] for row in free.rows(name)] == ["secret"] * 4
    stranger.get(f"tables/{name}/rows", 403)
    assert stranger.list_all("tables", search=stem) == []

    assert "outside" in sql.refusal(user, f"INSERT INTO {name} (id, tenant) VALUES (9, 'south')", 403)
    assert "outside" in sql.refusal(user, f"CREATE TABLE {stem}_c AS SELECT 'south' AS tenant", 403)
    for statement in (f"UPDATE {name} SET email = 'x'", f"DROP TABLE {name}", f"ALTER TABLE {name} RENAME TO {stem}_d"):
        sql.refusal(user, statement, 403)
    assert policy in sql.refusal(admin, f"ALTER TABLE {name} RENAME TO {fresh_name()}", 409)
    assert sql.status(user, f"DELETE FROM {name}")["rows_affected"] == 2

    decision = admin.get("decision", user=user.name, action="data:SelectTable", resource=name)
    assert (decision["masks"], f"Restricted by statement 1 of the policy '{policy}'" in decision["reason"]) == (
        {"email": "redact"},
        True,
    )
    holders = {each["user"]: each["reading"]["row_filters"] for each in admin.list_all(f"tables/{name}/access")}
    assert (holders[user.name], holders[exempt.name], stranger.name in holders) == ([["tenant = 'north'"]], [], False)
    (preview,) = admin.post("policy-previews", 200, groups=["*"], statements=[restrict(videos, **NORTH_ONLY)])[
        "results"
    ]
    assert (preview["admitted"], preview["total"]) == (1, 2)


def test_an_allow_for_everyone_reaches_later_users_and_keeps_its_exceptions(server, admin, for_everyone):
    name, group = server.put(pa.table({"id": [1]})), admin.post("groups", name=fresh_name())["name"]
    policy = for_everyone(grant(name), except_groups=[group])
    user, excepted = server.person(), server.person()
    admin.patch(f"groups/{group}", users=[excepted.name])
    admin.patch(f"policies/{policy}", users=[excepted.name])
    assert user.rows(name) == [{"id": 1}]
    assert user.name in [each["user"] for each in admin.list_all(f"tables/{name}/access")]
    excepted.get(f"tables/{name}/rows", 403)
    assert policy in admin.delete(f"groups/{group}", 409)["error"]
    shown = admin.get(f"policies/{policy}")
    assert (shown["groups"], shown["except_groups"]) == (["*"], [group])
