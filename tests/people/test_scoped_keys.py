"""A scoped key may do what both its owner and its scope allow, and so may all that it starts."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.actions import Action
from lancegate.core.names import TableRef
from lancegate.records.iam import evaluator
from lancegate.records.iam.evaluator import Principal
from lancegate.records.iam.scopes import parse_scope
from lancegate.records.iam.statements import parse_statements
from tests.support.server import fresh_name, grant, wait_until

ROWS = pa.table({"id": [1, 2], "tenant": ["a", "b"], "email": ["one", "two"], "media": [b"x", b"y"]})


def sql(person, text, status=200, **more):
    return person.post("sql", status, sql=text, **more)


def test_an_admins_scoped_key_reads_its_tables_and_does_nothing_else(server, admin):
    table, other = server.put(ROWS), server.put(ROWS)
    agent = admin.scoped("data:SelectTable", table)

    assert agent.connect().open_table(table).count_rows() == 2
    assert [agent.blob(each, 1).status_code for each in (table, other)] == [200, 403]
    assert [each["name"] for each in agent.list_all("tables")] == [f"lance.public.{table}"]
    sql(agent, f"DELETE FROM {table}", 403)
    for route in ("users", "policies", "audit", "webhooks"):
        agent.get(route, 403)
    agent.post("retrievers", 403, name=fresh_name(), kind="text", sql=f"SELECT id FROM {table}")


def test_a_scope_that_leaves_out_reading_does_not_shed_the_owners_filter(server):
    table = server.put(ROWS)
    owner = server.person(grant(table, row_filter="tenant = 'a'"), grant(table, "data:InsertTable"))
    writer = owner.scoped("data:InsertTable", table)

    sql(writer, f"INSERT INTO {table} (id, tenant) VALUES (3, 'a')")
    sql(writer, f"INSERT INTO {table} (id, tenant) VALUES (4, 'b')", 403)
    sql(writer, f"SELECT * FROM {table}", 403)


def test_the_widest_scope_keeps_filters_and_masks_and_gives_a_stranger_nothing(server, stranger):
    table = server.put(ROWS)
    owner = server.person(grant(table, row_filter="tenant = 'a'", masks={"email": "redact"}))

    assert [(row["id"], row["email"]) for row in owner.scoped("*", "*").rows(table)] == [(1, "***")]
    stranger.scoped("*", "*").get(f"tables/{table}/rows", 403)


def test_a_scoped_key_makes_no_keys_and_revokes_only_itself(server):
    owner = server.person()
    agent = owner.scoped("*", "*")
    keys = f"users/{owner.name}/keys"

    assert "makes no keys" in agent.post(keys, 403)["error"]
    agent.delete(f"{keys}/{owner.key_id}", 403)
    (shown,) = agent.list_all(keys)
    assert shown["scope"] == {"actions": ["*"], "resources": ["*"]}
    assert shown["last_used_at"]
    agent.delete(f"{keys}/{agent.key_id}")
    agent.get("me", 401)


def test_what_a_scoped_key_started_ends_with_it(server, admin):
    table, rule = server.put(ROWS), fresh_name()
    agent = admin.scoped("data:SelectTable table:Maintain", table)
    link = agent.post("blob-links", table=table, column="media", key_column="id", key_value="1", expires_in=600)
    trigger = agent.post("triggers", name=rule, job={"kind": "optimize", "table": table})
    job = agent.post("jobs", 202, kind="optimize", table=table)
    wait_until(lambda: agent.get(f"jobs/{job['id']}")["state"] == "succeeded")

    records = admin.list_all("audit", table=f"lance.public.{table}")
    assert {each["key"] for each in records if each["way_in"] == "job"} == {agent.key_id}
    admin.delete(f"users/admin/keys/{agent.key_id}")
    assert server.nobody.http.get(link["url"]).status_code == 401
    assert pull(server, trigger).is_error
    assert "expired or been revoked" in admin.get(f"triggers/{rule}")["last_error"]


def pull(server, trigger):
    from standardwebhooks import Webhook

    now = datetime.now(UTC)
    signature = Webhook(trigger["secret"]).sign("first", now, "{}")
    headers = {"webhook-id": "first", "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
    return server.nobody.http.post(trigger["url"], content="{}", headers=headers)


def test_a_scoped_key_cannot_reach_its_owners_jobs_uploads_or_sessions(server, admin):
    table, other = server.put(ROWS), server.put(ROWS)
    agent = admin.scoped("data:*", table)
    job = admin.post("jobs", 202, kind="optimize", table=other)
    upload = admin.post("uploads", table=other)
    session = fresh_name()
    sql(admin, "SET lance.wap.branch = 'wip'", session=session)

    agent.get(f"jobs/{job['id']}", 403)
    agent.delete(f"uploads/{upload['id']}", 404)
    sql(agent, "RESET lance.wap.branch", session=session)
    sql(admin, f"DELETE FROM {table}", session=session)
    assert server.dataset(table).count_rows() == 2
    admin.delete(f"uploads/{upload['id']}")


def test_a_scope_follows_a_rename_and_does_not_pass_to_the_old_name(server, admin):
    table, renamed = server.put(ROWS), fresh_name()
    agent = admin.scoped("data:SelectTable", table)
    sql(admin, f"ALTER TABLE {table} RENAME TO {renamed}")
    sql(admin, f"CREATE TABLE {table} (id bigint)")

    assert len(agent.rows(renamed)) == 2
    agent.get(f"tables/{table}/rows", 403)


@pytest.mark.parametrize(
    ("scope", "cause"),
    [
        ({"actions": ["data:Select"], "resources": ["*"]}, "matches no action"),
        ({"actions": ["data:*"], "resources": ["films"]}, "lance.public.films"),
        ({"actions": ["audit:Read"], "resources": ["lance.*"]}, "only with the resource *"),
        ({"actions": [], "resources": ["*"]}, "at least one"),
        ({"actions": ["*"]}, "resources"),
        ({"actions": ["*"], "resources": ["*"], "row_filter": "id = 1"}, "row_filter"),
    ],
)
def test_a_scope_that_cannot_work_is_refused_with_its_cause(stranger, scope, cause):
    expiry = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    assert cause in stranger.post(f"users/{stranger.name}/keys", 400, scope=scope, expires_at=expiry)["error"]


_ACTIONS = st.lists(st.sampled_from(["*", "data:*", "data:SelectTable", "data:UpdateTable"]), min_size=1)
_RESOURCES = st.lists(st.sampled_from(["*", "c.n.*", "c.n.t", "c.n.u"]), min_size=1)
_RULES = st.sampled_from([{}, {"row_filter": "id = 1"}, {"masks": {"email": "null"}}, {"effect": "deny"}])


@given(st.lists(st.tuples(_ACTIONS, _RESOURCES, _RULES), min_size=1), _ACTIONS, _RESOURCES, st.sampled_from(Action))
def test_a_scope_either_refuses_or_leaves_the_owners_decision_as_it_is(statements, actions, resources, action):
    documents = [{"effect": "allow", "actions": a, "resources": r} | rules for a, r, rules in statements]
    held, table = parse_statements("p", documents), TableRef.parse("c.n.t")
    scope = parse_scope({"actions": actions, "resources": resources})

    decision = evaluator.decide(Principal("u", statements=held, scope=scope), action, table)

    assert not decision.allowed or decision == evaluator.decide(Principal("u", statements=held), action, table)
