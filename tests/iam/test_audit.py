import csv
from datetime import timedelta

import pytest
from django.utils import timezone

from lancegate.audit import log
from lancegate.audit.models import AuditEvent
from tests.support.data import clips, customers
from tests.support.server import Server, grant, wait_until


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
