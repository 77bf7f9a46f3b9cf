"""A user who is denied data:ReadHistory is kept to each branch's latest version."""

import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import lancedb
import pytest

from tests.support import sql
from tests.support.console import session
from tests.support.data import clips, customers
from tests.support.jobs import run_job
from tests.support.lsm import enabled_table, keyed, notes, post_upsert
from tests.support.server import PASSWORD, grant


def without_history(server, name, **options):
    allow = grant(f"{name}*", "data:* table:* storage:Direct")
    return server.person(allow, grant(name, "data:ReadHistory", effect="deny"), **options)


@pytest.fixture
def name(server):
    """Version 1, which has a tag, holds a row that version 2 and the branch have lost."""
    name = server.put(clips([b"gone", b"stays", b"changes"]))
    dataset = server.dataset(name)
    dataset.tags.create("first", 1)
    dataset.delete("id = 0")
    dataset.create_branch("dev").delete("id = 2")
    return name


def test_no_way_leads_to_an_earlier_version(server, admin, name):
    user, first = without_history(server, name), server.dataset(name).versions()[0]["timestamp"].astimezone()
    for point in ("1", "'1'", "'first'", "'tag:first'", "'no_such_tag'", "'branch:dev:2'", "99"):
        assert "data:ReadHistory" in sql.refusal(user, f"SELECT id FROM {name} VERSION AS OF {point}", 403)
    sql.refusal(
        user, f"SELECT id FROM {name} TIMESTAMP AS OF '{first.replace(microsecond=first.microsecond + 1)}'", 403
    )
    for at in ({"version": 1}, {"tag": "first"}, {"branch": "dev", "version": 2}):
        for route in ("", "/rows", "/count"):
            user.get(f"tables/{name}{route}", 403, **at)
        assert {user.blob(name, key, **at).status_code for key in (0, 1)} == {403}
        user.call("PUT", f"tables/{name}/leases/{uuid.uuid4()}", 403, at)
        user.post(f"tables/{name}/take", 403, row_ids=[0], **at)
        user.post("blob-links", 403, table=name, column="media", key_column="id", key_value="0", expires_in=9, **at)
        for key in (user, user.scoped("table:Branch", name)):
            key.post(f"tables/{name}/branches", 403, name="back", **at)
    for route in ("versions/1", "tags/first", "diff?from_version=1", "diff?to_branch=dev"):
        user.get(f"tables/{name}/{route}", 403)
    user.post(f"tables/{name}/restore", 403, version=1)
    user.post(f"tables/{name}/tags", 403, name="back", version=1)
    user.post(f"tables/{name}/branches/dev/publish", 403, version=2)
    user.post("jobs", 403, kind="prewarm", table=name, options={"version": 1})
    user.post("jobs", 403, kind="erase", table=name, options={"filter": "id = 0", "dry_run": True})
    with pytest.raises(Exception, match="data:ReadHistory"):
        user.connect().clone_table(f"{name}_copy", name, source_version=1)
    assert "location" not in user.http.post(f"/v1/table/lance$public${name}/describe", json={}).json()
    assert [each["version"] for each in user.list_all(f"tables/{name}/versions")] == [2]
    assert user.list_all(f"tables/{name}/tags") == []
    assert admin.list_all("audit", user=user.name, action="data:ReadHistory", outcome="denied")


def test_the_latest_versions_stay_open_to_reads_writes_and_upkeep(server, name):
    user = without_history(server, name, password=PASSWORD)
    counts = [sql.values(user, f"SELECT count(*) FROM {name} VERSION AS OF {at}")[0] for at in ("2", "'dev'", "'main'")]
    assert counts == [2, 1, 2]
    page = user.get(f"tables/{name}/rows", limit=1)
    sql.status(user, f"INSERT INTO {name} (id) VALUES (3)")
    assert user.http.get(page["next"]).status_code == 200
    assert user.post(f"tables/{name}/branches/dev/publish", 200)["version"] == 4
    run_job(user, "optimize", name)
    user.connect().clone_table(f"{name}_copy", name)
    assert sorted(sql.values(user, f"SELECT id FROM {name}_copy")) == [1, 3]
    assert "keeps you to the latest" in session(server, user.name).http.get(f"/tables/{name}/versions").text


def test_a_version_closes_at_the_next_commit(server, admin, name):
    user = without_history(server, name)
    assert user.blob(name, 1, version=2).content == b"stays"
    sql.status(admin, f"DELETE FROM {name} WHERE id = 1")
    assert user.blob(name, 1, version=2).status_code == 403


def test_the_stock_client_gets_the_blobs_that_it_found_unless_they_have_gone_since(server, admin, name):
    user = without_history(server, name)
    table = user.connect().open_table(name)
    assert table.search().to_pandas(blob_mode="bytes")["media"].tolist() == [b"stays", b"changes"]
    stays, changes = table.fetch_blob_files("media", [1, 2])
    assert changes.read(1) == b"c"
    sql.status(admin, f"UPDATE {name} SET media = X'00' WHERE id = 2")
    assert stays.read() == b"stays"
    by_row_id = [user.blob(name, row, key_column="_rowid", version=at) for row, at in ((1, 1), (0, 1), (2, 2), (7, 2))]
    assert [reply.status_code for reply in by_row_id] == [200, 403, 403, 403]
    assert len({reply.text for reply in by_row_id[1:]}) == 1


def test_naming_the_latest_version_does_not_undo_fresh_upserts(server, admin):
    name = enabled_table(server)
    assert post_upsert(admin, name, keyed([0], "fresh")).is_success
    version = admin.get(f"tables/{name}")["version"]
    assert notes(admin.rows(name, version=version))[0] == "old"
    assert notes(without_history(server, name).rows(name, version=version))[0] == "fresh"


def test_reading_implies_history_and_history_alone_grants_nothing(server, admin):
    name = server.put(customers(2))
    server.dataset(name).delete("id = 0")
    reader, other = server.person(grant(name)), server.person(grant(name, "data:ReadHistory"))
    assert len(reader.rows(name, version=1)) == len(reader.scoped("data:SelectTable", name).rows(name, version=1)) == 2
    other.get(f"tables/{name}/rows", 403, version=1)
    assert other.list_all("tables", search=name) == []
    brancher = server.person(grant(name, "table:Branch"), grant(name, "data:*", effect="deny"))
    brancher.post(f"tables/{name}/branches", name="back", version=1)


@contextmanager
def writing_before_each_request(server, write):
    """The address of a relay to the server."""

    class Relay(BaseHTTPRequestHandler):
        def forward(self):
            write()
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            reply = server.nobody.http.request(self.command, self.path, content=body, headers=dict(self.headers))
            self.send_response(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = forward

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()


def test_the_stock_client_reads_blobs_while_others_keep_writing(server, admin):
    name = server.put(clips([b"one", b"two"]))
    user, flight = without_history(server, name), f"grpc://127.0.0.1:{server.port + 1}"
    with writing_before_each_request(server, lambda: admin.post(f"tables/{name}/rows", rows=[{"id": 9}])) as url:
        table = lancedb.connect("db://lance", api_key=user.key, host_override=url, sql_host_override=flight).open_table(
            name
        )
        query = table.search().where("id < 2")
        assert query.to_pandas(blob_mode="bytes")["media"].tolist() == [b"one", b"two"]
        assert [each.read() for each in table.fetch_blob_files("media", [0, 1])] == [b"one", b"two"]
        assert table.fetch_blobs("media", [1]).to_pylist() == [b"two"]
        assert table.fetch_blob_ranges("media", [(1, 1, 2)]).to_pylist() == [b"wo"]
