import csv
from datetime import timedelta

import pyarrow as pa
import pytest
from django.utils import timezone

from lancegate.records.audit import log
from lancegate.records.audit.models import AuditEvent
from tests.support import sql, writes
from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.server import PASSWORD, Server, fresh_name, grant, wait_until


@pytest.mark.sample
def test_allowed_and_denied_accesses_are_recorded_and_repeats_are_counted(server, admin):
    shared, closed = server.put(clips([b"x"])), server.put(clips([b"y"]))
    reader = server.person(grant(shared))
    assert [reader.blob(table, 0).status_code for table in (shared, shared, shared, closed)] == [200, 200, 200, 403]
    denied, allowed = admin.list_all("audit", user=reader.name)
    assert (denied["table"], denied["outcome"]) == (f"lance.public.{closed}", "denied")
    expected = {"action": "data:SelectTable", "outcome": "allowed", "version": 1, "way_in": "blob", "count": 3}
    assert allowed.items() >= (expected | {"address": "127.0.0.1", "detail": "blob media where id = 0"}).items()
    assert [record["id"] for record in admin.list_all("audit", table=shared, limit=1)] == [allowed["id"]]


def test_the_log_holds_no_filter_and_no_key(server, admin):
    table = server.put(customers())
    admin.rows(table, filter="email = 'secret3@example.org'")
    server.nobody.http.get("/api/v1/me", headers={"x-api-key": "a-mistyped-key"})
    recent = admin.http.get("/api/v1/audit").text
    assert "auth:Authenticate" in recent
    assert "secret3" not in recent
    assert "a-mistyped-key" not in recent


def test_nothing_is_served_while_the_log_cannot_be_written(tmp_path):
    with Server(tmp_path) as server:
        table = server.put(clips([b"x", b"y"]))
        assert server.admin.blob(table, 0).status_code == 200
        server.execute("ALTER TABLE audit_auditevent RENAME TO elsewhere")
        assert [server.admin.blob(table, key).status_code for key in (1, 0)] == [503, 503]
        server.admin.get(f"tables/{table}/rows", 503)
        server.execute("ALTER TABLE elsewhere RENAME TO audit_auditevent")
        wait_until(lambda: server.admin.blob(table, 1).content == b"y")


@pytest.mark.django_db
@pytest.mark.parametrize(("days", "kept"), [(30, ["recent"]), (0, ["old", "recent"])])
def test_retention_removes_only_what_is_older(settings, days, kept):
    settings.AUDIT_RETENTION_DAYS = days
    for user, age in (("old", 31), ("recent", 29)):
        AuditEvent.objects.create(user=user, time=timezone.now() - timedelta(days=age))
    log.remove_expired()
    assert [event.user for event in AuditEvent.objects.order_by("id")] == kept


def test_the_log_is_exported_only_to_those_who_may_read_it(server, admin, stranger):
    table = server.put(clips([b"x"]))
    admin.blob(table, 0)
    (record,) = csv.DictReader(admin.http.get("/api/v1/audit/export", params={"table": table}).text.splitlines())
    assert (record["user"], record["detail"]) == ("admin", "blob media where id = 0")
    stranger.get("audit/export", 403)


def trace(admin, table, **query):
    records = admin.list_all("audit", table=table, **query)
    return [(each["user"], each["result"] or each["outcome"]) for each in reversed(records)]


@pytest.mark.sample
def test_one_query_finds_all_who_asked_for_a_blob_by_any_key_and_under_any_name(server, admin, stranger):
    rows = clips([b"x", b"y", b"z"]).append_column("file", pa.array(["a", "b", "c"]))
    table, renamed = server.put(rows), fresh_name()
    north, everyone = server.person(grant(table, **NORTH_ONLY)), server.person(grant(table))
    replies = [
        everyone.blob(table, 2),
        everyone.blob(table, "01"),
        admin.blob(table, 1, key_column="_rowid"),
        north.blob(table, "b", key_column="file"),
        stranger.blob(table, 1, key_column="_rowid"),
        server.nobody.blob(table, 1, {"x-api-key": "wrong"}),
        everyone.blob(table, "b", {"range": "bytes=9-"}, key_column="file"),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 404, 403, 401, 416]
    stranger.post(f"tables/{table}/blobs", 403, column="media", key_column="file", keys=["a", "b"])
    sql.status(admin, f"ALTER TABLE {table} RENAME TO {renamed}")
    expected = [(everyone.name, "served"), ("admin", "served"), (north.name, "not_found"), (stranger.name, "denied")]
    expected += [("", "denied"), (everyone.name, "failed"), (stranger.name, "denied")]
    assert trace(admin, renamed, key_column="id", key_value=1) == expected
    assert trace(admin, renamed, key_column="file", key_value="b") == expected
    assert trace(admin, renamed, key=north.key_id) == [(north.name, "not_found")]
    page = session(server).http.get("/audit", params={"table": renamed, "key_column": "id", "key_value": 1}).text
    assert (north.name in page, "where id = 2" in page) == (True, False)


def test_a_row_id_is_traced_in_the_version_that_was_read(server, admin):
    table = server.put(clips([b"x", b"y"]).rename_columns({"id": "number"}))
    admin.blob(table, 1, key_column="_rowid")
    server.dataset(table).update({"tenant": "'west'"}, "number = 1")
    assert trace(admin, table, key_column="number", key_value=1) == [("admin", "served")]
    assert trace(admin, table, key_column="number", key_value=0) == []
    admin.blob(table, 1, key_column="number")
    assert len(trace(admin, table, key_column="_rowid", key_value=1, key_version=1)) == 2
    auditor = server.person(grant("x", "audit:Read") | {"resources": ["*"]})
    assert trace(auditor, table, key_column="tenant", key_value="west") == []  # it would confirm a guess


def test_a_write_is_recorded_with_its_result_and_rows_on_every_way_in(server, admin):
    table = fresh_name()
    person = server.person(grant(table, "data:* table:*"))
    writes.send(person, table, "create", customers(4))
    writes.send(person, table, "insert", customers(3, 4))
    sql.status(person, f"DELETE FROM {table} WHERE id < 2")
    sql.refusal(person, f"UPDATE {table} SET id = CAST(email AS INT)")
    records = [each for each in admin.list_all("audit", user=person.name) if each["action"] != "data:SelectTable"]
    assert [(each["action"], each["result"], each["rows"], each["version"]) for each in reversed(records)] == [
        ("table:Create", "done", 4, 1),
        ("data:InsertTable", "done", 3, 2),
        ("data:DeleteTable", "done", 2, 3),
        ("data:UpdateTable", "failed", None, 3),
    ]
    assert {each["key"] for each in records} == {person.key_id}


def test_a_read_that_fails_is_not_counted_as_served(server, admin):
    table = server.put(customers())
    person = server.person(grant(table))
    for text, status in (("no = 1", 400), ("id = 1", 200), ("id = 1", 200), ("no = 1", 400)):
        person.get(f"tables/{table}/rows", status, filter=text)
    records = admin.list_all("audit", user=person.name)
    assert [(each["result"], each["count"]) for each in records] == [("failed", 1), ("served", 2), ("failed", 1)]


def test_a_change_to_a_user_or_group_says_what_it_changed_or_that_it_failed(server, admin):
    name, team = server.person(password=PASSWORD).name, fresh_name()
    admin.patch(f"users/{name}", groups=[team], password=f"new {PASSWORD}")
    admin.delete(f"groups/{team}")
    admin.post("users", 409, name=name)
    assert submit(session(server).http, "/people/new-user", name=name).status_code == 200
    records = admin.get("audit", action="iam:Manage", limit=50)["results"]
    in_console, refused, deleted, changed, *_ = [each for each in records if each["detail"].endswith((name, team))]
    assert [(each["result"], each["after"]) for each in (in_console, refused)] == [("failed", None)] * 2
    assert (deleted["result"], deleted["before"]["users"], deleted["after"]) == ("done", [name], None)
    differing = {field for field, value in changed["after"].items() if changed["before"][field] != value}
    assert (differing, changed["after"]["groups"]) == ({"groups", "password_mark"}, [team])
    assert PASSWORD not in str(records)
