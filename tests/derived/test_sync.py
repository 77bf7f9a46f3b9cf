"""``lancegate sync`` mirrors a folder, and keeps its text ready to search."""

import json

import pytest

from tests.support.data import customers
from tests.support.models import Endpoint
from tests.support.server import fresh_name, grant, run_command
from tests.support.sql import refusal, rows, values


@pytest.fixture
def model(admin):
    with Endpoint() as endpoint:
        yield endpoint.add_to(admin)


def sync(person, table, folder, *options):
    return run_command("sync", table, str(folder), *options, URL=person.server.url, KEY=person.key)


def synced(person, table, folder, *options):
    done = sync(person, table, folder, *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"said": done.stderr}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_a_folder_is_mirrored_and_only_new_text_is_embedded(server, admin, model, tmp_path):
    table = fresh_name()
    files = {"red/it's é.md": b"a river", "red/deep/b.txt": b"an stone", "blue/c.html": b"<p>a cloud</p>"}
    write(
        tmp_path,
        files | {"broken.pdf": b"%PDF-1.7 nothing", "data.csv.gz": b"\x1f\x8b\0", ".hidden": b"x", "empty.txt": b""},
    )
    first = synced(admin, table, tmp_path, "--model", model.name)
    assert (first["added"], first["chunks"]) == (6, 3)
    assert "broken.pdf has no text" in first["said"]
    assert values(admin, f"SELECT content FROM {table} WHERE name = 'data.csv.gz'") == [b"\x1f\x8b\0"]
    assert values(admin, f"SELECT folder FROM {table}_chunks ORDER BY 1") == ["blue", "red", "red/deep"]
    assert [index["columns"] for index in admin.list_all(f"tables/{table}_chunks/indexes")] == [["text"]]

    search = f"SELECT name, text FROM hybrid_search('{table}_chunks', query => 'cloud', k => 5)"
    assert rows(admin, search)[0] == {"name": "blue/c.html", "text": "a cloud"}
    red = server.person(grant(f"lance.public.{table}*", "data:*", row_filter="folder = 'red'"))
    assert values(red, search) == values(red, f"SELECT name FROM {table}") == ["red/it's é.md"]
    assert "not allowed" in sync(red, table, tmp_path).stderr

    model.taken()
    write(tmp_path, {"red/deep/b.txt": b"a amber"})
    (tmp_path / "red/it's é.md").unlink()
    second = synced(admin, table, tmp_path)
    assert [second[name] for name in ("added", "changed", "removed", "chunks")] == [0, 1, 1, 2]
    assert model.taken() == ["a amber"]
    versions = [server.dataset(name).version for name in (table, f"{table}_chunks")]
    synced(admin, table, tmp_path)
    assert versions == [server.dataset(name).version for name in (table, f"{table}_chunks")]
    assert "GENERATED" in rows(admin, f"SHOW CREATE MATERIALIZED VIEW {table}_chunks")[0]["statement"]
    assert "SET EXPRESSION" in sync(admin, table, tmp_path, "--model", "other").stderr
    assert f"{table}_chunks" in refusal(admin, f"DROP TABLE {table}", 409)


def test_a_text_that_the_model_refuses_is_reported_and_stops_no_sync(admin, model, tmp_path):
    table = fresh_name()
    for number in (1, 2):
        write(tmp_path, {f"bad{number}.md": b"refused %d" % number, f"good{number}.md": b"river %d" % number})
        done = synced(admin, table, tmp_path, "--model", model.name)
        assert (done["refused_chunks"], f"refused {number} of the chunks" in done["said"]) == (number, True)
        assert model.taken() == [f"river {number}"]
    assert values(admin, f"SELECT name FROM {table}_chunks WHERE vector IS NULL ORDER BY 1") == ["bad1.md", "bad2.md"]
    assert len(admin.list_all(f"tables/{table}_chunks/computed/vector/failures")) == 2


def test_a_sync_that_was_cut_off_is_finished_by_the_next(admin, model, tmp_path):
    table = fresh_name()
    write(tmp_path, {"a.md": b"a river"})
    model.status = 401
    assert sync(admin, table, tmp_path, "--model", model.name).returncode == 1
    model.status = 200
    synced(admin, table, tmp_path)
    assert values(admin, f"SELECT count(vector) FROM {table}_chunks") == [1]


@pytest.mark.parametrize("fault", ["other table", "other chunks", "no model"])
def test_a_sync_that_cannot_work_makes_nothing(server, admin, model, fault):
    table = fresh_name()
    if fault != "no model":
        server.put(customers(), table + "_chunks" * (fault == "other chunks"))
    options = {"model": "absent" if fault == "no model" else model.name}
    reply = admin.http.post("/api/v1/jobs", json={"kind": "sync", "table": table, "options": options})
    assert reply.status_code in (400, 409)
    admin.get(f"tables/{table}{'_chunks' * (fault == 'other table')}", 404)


def test_a_stranger_cannot_sync(stranger):
    stranger.post("jobs", 403, kind="sync", table=fresh_name(), options={})
