import json
import os
import secrets
import signal
from base64 import b64decode
from dataclasses import dataclass, replace

import lance
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from lancegate.engine.storage.locations import Location
from tests.support import lsm
from tests.support.data import NORTH_ONLY, noise
from tests.support.erasure import files_with, people
from tests.support.jobs import ended, log_of, run_job, submit_job
from tests.support.server import Server, fresh_name, grant, wait_until
from tests.support.sql import refusal, rows, status, values
from tests.support.upkeep import versions_of

NEEDED = "data:DeleteTable table:Maintain data:SelectTable"
OTHERS = [number for number in range(20) if number != 7]


@pytest.fixture
def ada():
    return f"{secrets.token_hex(8)}@example.org"


@dataclass
class Lake:
    catalog: str
    root: Location

    def attach(self, admin, settings):
        """A store that has only just started may be too slow at first."""
        body = {"name": self.catalog, "root": self.root.uri, **settings}
        wait_until(lambda: admin.http.post("/api/v1/catalogs", json=body).is_success)

    def put(self, data, **options):
        name = fresh_name()
        lance.write_dataset(
            data, f"{self.root.uri}/public/{name}.lance", storage_options=self.root.storage_options, **options
        )
        return f"{self.catalog}.public.{name}"


@pytest.fixture(params=[pytest.param("folder", marks=pytest.mark.local), "s3"])
def lake(request, admin, tmp_path):
    name, store = fresh_name("cat"), request.getfixturevalue("s3") if request.param == "s3" else None
    root = store.location(store.new_root()) if store else Location(str(tmp_path))
    lake = Lake(name, root)
    lake.attach(admin, store.settings if store else {})
    yield lake
    admin.http.delete(f"/api/v1/catalogs/{name}")


def ids(person, table, at=None):
    return values(person, f"SELECT id FROM {table} {f'VERSION AS OF {at!r}' if at else ''} ORDER BY id")


def erase(person, table, email, **options):
    return run_job(person, "erase", table, filter=f"email = '{email}'", **options)["result"]


def beyond(result):
    return {each["kind"]: each["names"] for each in result["beyond_reach"]}


def test_the_rows_leave_every_file_and_tags_branches_clones_and_the_trash_live_on(server, admin, lake, ada):
    blobs = [(ada if number == 7 else f"other{number}").encode() + noise(70_000, number) for number in range(20)]
    table = lake.put(
        people(person=ada).append_column(lance.blob_field("media"), lance.blob_array(blobs)), max_rows_per_file=10
    )
    clone, dropped, copy, deep = (f"{table}_{each}" for each in ("clone", "dropped", "copy", "deep"))
    run_job(admin, "index", table, column="email", type="btree")
    run_job(admin, "index", table, column="email", type="fts", name="words")
    status(admin, f"CREATE TAG 'training' ON {table}")
    status(admin, f"CREATE BRANCH trial ON {table}")
    status(admin, "SET lance.wap.branch = trial", session=table)
    status(admin, f"UPDATE {table} SET tenant = 'west' WHERE id = 8", session=table)
    status(admin, f"DELETE FROM {table} WHERE id = 19")
    for name in (clone, dropped):
        admin.post(f"tables/{table}/clones", name=name)
    status(admin, f"CREATE BRANCH side ON {dropped}")
    status(admin, f"DROP TABLE {dropped}")
    status(admin, f"CREATE TABLE {copy} AS SELECT id FROM {table}")
    admin.post(f"tables/{copy}/clones", name=deep, shallow=False)
    assert admin.blob(table, ada, key_column="email", tag="training").content == blobs[7]
    assert admin.blob(table, 7).status_code == admin.blob(table, 8).status_code == 200

    before = dict(lake.root.files.walk())
    planned = erase(admin, table, ada, dry_run=True)
    assert dict(lake.root.files.walk()) == before
    done = erase(admin, table, ada)

    assert files_with(lake.root, ada) == files_with(lake.root, blobs[7][-50:]) == []
    assert files_with(server.home, ada) == []
    assert planned["tables"] == done["tables"]
    own, *clones = done["tables"]
    assert (done["rows"], done["audit_records"], own["fragments_rewritten"]) == (1, 2, 1)
    assert (own["branches"], own["tags"]) == ({"main": 1, "trial": 1}, {"training": 1})
    assert (own["versions_removed"], own["indexes_rebuilt"]) == (
        {"main": "1-2", "trial": "3-4"},
        ["email_idx", "words"],
    )
    assert {each["name"]: each["dropped"] for each in clones} == {clone: False, dropped: True}
    assert beyond(planned) == {"copies": [copy, deep], "backups": []}
    assert [each["key_value"] for each in admin.list_all("audit", table=table) if each["key_value"]] == [
        "8",
        "[erased]",
        "[erased]",
    ]
    assert admin.get(f"tables/{table}/tags/training")["erasure"] == done["id"]

    status(admin, f"UNDROP TABLE {dropped}")
    assert ids(admin, table, "training") == ids(admin, table, "trial") == OTHERS
    assert ids(admin, table) == ids(admin, clone) == ids(admin, dropped) == ids(admin, dropped, "side") == OTHERS[:-1]
    assert admin.blob(table, ada, key_column="email", tag="training").status_code == 404
    assert admin.blob(table, 8, tag="training").content == admin.blob(clone, 8).content == blobs[8]
    assert files_with(lake.root, ada.partition("@")[0]) == []  # as the text index has it
    for name, at in ((table, {"branch": "trial"}), (table, {"tag": "training"}), (dropped, {"branch": "side"})):
        found = admin.call("POST", f"tables/{name}/search", 200, {"text": "other8"}, **at)
        assert [row["id"] for row in found["results"]] == [8]
    refusal(admin, f"SELECT * FROM {table} VERSION AS OF 1", 404)
    admin.post(f"tables/{table}/branches/trial/publish", 200)
    assert values(admin, f"SELECT id FROM {table} WHERE tenant = 'west' OR id = 7") == [8]


def test_the_statement_takes_parameters_and_gives_a_receipt_that_anyone_can_check(server, admin, stranger, ada):
    table = server.put(people(person=ada))
    assert status(admin, f'ERASE FROM {table} WHERE "email" = ? WITH (dry_run = true)', parameters=[ada])["rows"] == 1
    done = status(admin, f"ERASE FROM {table} WHERE email = ?", parameters=[ada])

    (receipt,) = admin.list_all("erasures", table=table)
    job = admin.get(f"jobs/{done['job_id']}")
    assert receipt == admin.get(f"erasures/{done['id']}")
    assert (receipt["user"], receipt["rows"], job["options"]) == ("admin", 1, {"dry_run": False})
    assert ada not in json.dumps([job, log_of(admin, job), admin.list_all("jobs", table=table)])
    assert admin.list_all(f"tables/{table}/versions")[0]["operation"] == "erase"
    content = json.dumps({k: v for k, v in receipt.items() if k != "signature"}, sort_keys=True, separators=(",", ":"))
    Ed25519PublicKey.from_public_bytes(b64decode(receipt["public_key"])).verify(
        b64decode(receipt["signature"]), content.encode()
    )
    for given, is_genuine in ((receipt, True), (job["result"], True), (receipt | {"rows": 2}, False), ({}, False)):
        assert stranger.post("erasures/verify", 200, receipt=given) == {"genuine": is_genuine}
    assert stranger.list_all("erasures") == []
    stranger.get(f"erasures/{receipt['id']}", 404)


def test_it_needs_all_three_actions_unrestricted_on_each_table_that_it_changes(server, admin, stranger, ada):
    table = server.put(people(person=ada))
    job = {"kind": "erase", "table": table, "options": {"filter": "id = 7", "dry_run": True}}
    lacking = [server.person(grant(table, NEEDED.replace(action, ""))) for action in NEEDED.split()]
    filtered = server.person(grant(table, NEEDED, **NORTH_ONLY))
    masked = server.person(grant(table, "data:DeleteTable table:Maintain"), grant(table, masks={"email": "redact"}))
    for person in (stranger, filtered, masked, admin.scoped("data:*", table), *lacking):
        person.post("jobs", 403, **job)
    for person in (stranger, filtered, masked):
        refusal(person, f"ERASE FROM {table} WHERE id = 7", 403)
    officer = server.person(grant(table, NEEDED))
    admin.post(f"tables/{table}/clones", name=f"{table}_clone")
    assert f"{table}_clone" in officer.post("jobs", 403, **job)["error"]
    status(admin, f"DROP TABLE {table}_clone PURGE")
    admin.patch(f"tables/{table}/protection", protected=True)
    assert "table:Publish" in officer.post("jobs", 403, **job)["error"]
    admin.patch(f"tables/{table}/protection", protected=False)
    status(admin, f"CREATE TABLE {table}_secret AS SELECT id FROM {table}")

    done = erase(officer, table, ada)

    assert beyond(done)["copies"] == []
    assert ids(admin, table) == OTHERS
    assert filtered.get(f"jobs/{done['job']}")["result"] is None
    assert [len(person.list_all("erasures", table=table)) for person in (officer, filtered, masked)] == [1, 0, 0]


def test_what_cannot_work_is_refused_and_changes_nothing(server, admin):
    table = server.put(people())
    for options in ({}, {"filter": "nothing = 1"}, {"filter": "id"}, {"filter": "_rowid = 1"}, {"sealed_filter": "é"}):
        admin.post("jobs", 400, kind="erase", table=table, options=options)
    assert "WHERE" in refusal(admin, f"ERASE FROM {table}")
    assert "max_rows" in ended(admin, submit_job(admin, "erase", table, filter="id < 5", max_rows=4))["error"]
    assert versions_of(server.dataset(table)) == [1]


@pytest.mark.local
def test_fresh_rows_and_the_values_that_they_replaced_leave_the_memwal(server, admin, ada):
    table = lsm.enabled_table(server)
    for note in (f"earlier {ada}", ada):
        assert lsm.post_upsert(admin, table, lsm.keyed([7], note)).status_code == 200
    assert lsm.post_upsert(admin, table, lsm.keyed([8], "new")).status_code == 200
    assert run_job(admin, "erase", table, filter=f"note = '{ada}'")["result"]["rows"] == 1
    assert files_with(server.location(table), ada) == []
    assert lsm.post_upsert(admin, table, lsm.keyed([9], "later")).status_code == 200
    found = lsm.notes(rows(admin, f"SELECT id, note FROM {table}"))
    assert found == dict.fromkeys(range(7), "old") | {8: "new", 9: "later"}


@pytest.mark.local
def test_views_computed_columns_and_an_earlier_table_of_the_name_are_reached(server, admin, ada):
    table = server.put(people(person=ada))
    status(admin, f"CREATE BRANCH trial ON {table}")
    status(admin, f"DROP TABLE {table}")
    status(admin, f"CREATE TABLE {table} (id BIGINT, email TEXT, loud TEXT GENERATED ALWAYS AS (upper(email)))")
    status(admin, f"INSERT INTO {table} VALUES (7, 'former-{ada[:8]}'), (8, 'bob@example.org')")
    status(admin, f"CREATE MATERIALIZED VIEW {table}_view AS SELECT reverse(email) AS backwards FROM {table}")
    status(admin, f"UPDATE {table} SET email = '{ada}' WHERE id = 7")
    status(admin, f"REFRESH MATERIALIZED VIEW {table}_view")
    status(admin, f"CREATE TAG 'kept' ON {table}_view")
    status(admin, f"CREATE MATERIALIZED VIEW {table}_gone AS SELECT upper(backwards) AS shouted FROM {table}_view")
    status(admin, f"DROP MATERIALIZED VIEW {table}_gone")
    assert "materialized view" in refusal(admin, f"ERASE FROM {table}_view WHERE true")

    done = erase(admin, table, ada)

    for text in (ada, ada.upper(), ada[::-1], ada[::-1].upper(), f"former-{ada[:8]}", f"former-{ada[:8]}"[::-1]):
        assert files_with(server.root, text) == [], text
    assert [each["relation"] for each in done["tables"]] == ["table", "dropped table", *["materialized view"] * 2]
    for at in ("", "VERSION AS OF 'kept'"):
        assert values(admin, f"SELECT * FROM {table}_view {at}") == ["gro.elpmaxe@bob"]
    status(admin, f"INSERT INTO {table} VALUES (9, 'eve')")
    status(admin, f"REFRESH MATERIALIZED VIEW {table}_view")
    assert values(admin, f"SELECT * FROM {table}_view ORDER BY 1") == ["eve", "gro.elpmaxe@bob"]
    status(admin, f"UNDROP TABLE {table} AS {table}_earlier")
    assert ids(admin, f"{table}_earlier", "trial") == OTHERS


@pytest.mark.local
def test_a_views_tag_loses_what_was_made_of_a_row_that_was_deleted_earlier(server, admin, ada):
    table = server.put(people(person=ada, city=["Florence" if number == 7 else "Rome" for number in range(20)]))
    status(admin, f"UPDATE {table} SET city = 'Near Florence' WHERE id = 8")
    query = f"SELECT id + 100 AS id, 'to ' || upper(email) || ' in ' || city AS line FROM {table}"
    status(admin, f"CREATE MATERIALIZED VIEW {table}_view AS {query}")
    status(admin, f"CREATE TAG 'kept' ON {table}_view")
    status(admin, f"DELETE FROM {table} WHERE id IN (7, 9)")
    status(admin, f"UPDATE {table} SET email = 'moved@example.org' WHERE id = 8")
    status(admin, f"REFRESH MATERIALIZED VIEW {table}_view")
    erase(admin, table, ada)
    assert files_with(server.location(f"{table}_view"), ada.upper()) == []
    assert ids(admin, f"{table}_view", "kept") == [100 + number for number in OTHERS]


def test_a_repeated_request_neither_shows_the_rows_nor_writes_them_again(server, admin, ada):
    table, other = server.put(people(person=ada)), server.put(people())
    job = {"kind": "prewarm", "options": {"filter": f"email = '{ada}'"}}
    requests = [("jobs", job | {"table": name}) for name in (table, other)]
    requests.append((f"tables/{table}/rows", {"rows": [{"id": 20, "email": ada}]}))
    requests.append(("sql", {"sql": f"INSERT INTO {table} VALUES (21, 'north', '{ada}')"}))

    def send_all():
        return [admin.http.post(f"/api/v1/{to}", json=body, headers={"x-request-id": table}) for to, body in requests]

    first = send_all()
    ended(admin, first[0].json())
    erase(admin, table, ada)
    quoting, *harmless = send_all()
    assert (ada in first[0].text, ada in quoting.text, quoting.status_code) == (True, False, 409)
    assert [(each.is_success, each.content) for each in harmless] == [(True, each.content) for each in first[1:]]
    assert ids(admin, table) == OTHERS


def test_a_key_leaves_the_records_of_refusals_under_a_former_name(server, admin, stranger, ada):
    table = server.put(people(person=ada).append_column(lance.blob_field("media"), lance.blob_array([b"x"] * 20)))
    assert stranger.blob(table, ada, key_column="email").status_code == 403
    status(admin, f"ALTER TABLE {table} RENAME TO {table}_now")
    assert erase(admin, f"{table}_now", ada)["audit_records"] == 1
    assert ada not in json.dumps(admin.list_all("audit", table=table))
    assert admin.post("audit/verify", 200, checkpoint=admin.post("audit/checkpoints"))["intact"]


@pytest.mark.local
def test_a_deep_clone_in_the_trash_loses_the_rows_if_the_caller_may_erase_there(server, admin, ada):
    table = server.put(people(person=ada))
    admin.post(f"tables/{table}/clones", name=(copy := f"{table}_copy"), shallow=False)
    status(admin, f"DROP TABLE {copy}")
    assert "copies" in beyond(erase(server.person(grant(table, NEEDED)), table, ada))
    assert files_with(server.root, ada)
    assert "copies" not in beyond(erase(admin, table, ada))
    assert files_with(server.root, ada) == []
    status(admin, f"UNDROP TABLE {copy}")
    assert ids(admin, copy) == OTHERS


def test_a_mask_by_tag_keeps_its_user_from_erasing_in_the_trash(server, admin, ada):
    table, tag = server.put(people(person=ada)), fresh_name("tag")
    admin.post(f"tables/{table}/clones", name=(copy := f"{table}_copy"), shallow=False)
    status(admin, f"ALTER TABLE {copy} ALTER COLUMN email SET TAG {tag}")
    status(admin, f"DROP TABLE {copy}")
    restriction = {"effect": "restrict", "actions": ["data:SelectTable"], "resources": ["*"]}
    masked = server.person(grant(table, NEEDED), grant(copy, NEEDED), restriction | {"masks": {f"tag:{tag}": "null"}})
    assert beyond(erase(masked, table, ada, dry_run=True))["copies"] == [f"lance.public.{copy} (dropped)"]
    server.put(people(), copy)
    job = {"kind": "erase", "table": copy, "options": {"filter": f"email = '{ada}'", "dry_run": True}}
    assert "no mask" in masked.post("jobs", 403, **job)["error"]


def test_erasing_in_a_shallow_clone_leaves_its_source_and_says_so(server, admin, ada):
    table = server.put(people(person=ada))
    admin.post(f"tables/{table}/clones", name=(clone := f"{table}_clone"))
    status(admin, f"CREATE BRANCH trial ON {clone}")
    assert beyond(erase(admin, clone, ada))["sources"] == [f"lance.public.{table}"]
    assert ids(admin, clone) == ids(admin, clone, "trial") == OTHERS
    assert ids(admin, table) == list(range(20))


@pytest.mark.local
def test_a_loader_goes_on_without_the_rows_and_other_jobs_stop_quoting_them(server, admin, ada):
    table = server.put(people(person=ada))
    admin.call("PUT", f"tables/{table}/leases/8b1f0a52-5f0e-4a4e-9d55-0c6f3f1f7a11", 200, {})
    earlier = run_job(admin, "prewarm", table, filter=f"email = '{ada}'")
    status(admin, f"ALTER TABLE {table} DROP COLUMN email")
    erase(admin, table, ada)
    taken = admin.http.post(f"/api/v1/tables/{table}/take", json={"version": 1, "row_ids": [8, 7, 6]})
    assert pa.ipc.open_stream(taken.content).read_all()["id"].to_pylist() == [8, 6]
    assert admin.get(f"jobs/{earlier['id']}")["options"]["filter"] == "email = '[erased]'"
    assert files_with(server.location(table), ada) == files_with(server.home, ada) == []


# Stops the first process that has replaced the tag tag0, just before it replaces the next file.
STOP_AFTER_A_TAG = """
import os, sys, time

def stop_once(event, arguments, replaced=[""]):
    if event == "os.rename":
        if replaced[0].endswith("/tag0.json") and not os.path.lexists(note := f"{__file__}.stopped"):
            os.symlink(str(os.getpid()), note)
            time.sleep(3600)
        replaced[0] = str(arguments[1])

sys.addaudithook(stop_once)
"""


@pytest.fixture
def stopping_server(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(STOP_AFTER_A_TAG)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Server(tmp_path, AUTOPILOT_JOBS=0) as running:
        yield running


@pytest.mark.local
def test_a_job_that_is_killed_as_it_replaces_versions_goes_on_to_its_end(stopping_server, ada):
    server, admin = stopping_server, stopping_server.admin
    table = server.put(people(person=ada))
    dataset = server.dataset(table)
    dataset.create_branch("trial")
    for number in range(40):
        dataset.insert(people(1, 100 + number))
        dataset.tags.create(f"tag{number}", dataset.version)
    tags, stopped = server.location(table) / "_refs/tags", server.folder / "sitecustomize.py.stopped"

    job = submit_job(admin, "erase", table, filter=f"email = '{ada}'")
    wait_until(stopped.is_symlink, 200)
    assert ["erasure" in (tags / name).read_text() for name in ("tag0.json", "tag1.json")] == [True, False]
    os.kill(int(os.readlink(stopped)), signal.SIGKILL)

    assert all(server.dataset(table).checkout_version(f"tag{number}").to_table().num_rows >= 20 for number in range(40))
    job = ended(admin, job)
    assert (job["state"], job["attempt"], job["result"]["rows"]) == ("succeeded", 2, 1), job
    assert len(job["result"]["tables"][0]["tags"]) == 40
    assert files_with(server.location(table), ada) == []
    assert ids(admin, table, "trial") == ids(admin, table, "tag0")[:-1] == OTHERS


@pytest.mark.local
def test_a_document_leaves_its_chunks_and_their_index(server, admin, ada):
    word, table = ada.partition("@")[0], fresh_name()
    status(admin, f"CREATE TABLE {table} (name TEXT PRIMARY KEY, text TEXT)")
    status(admin, f"INSERT INTO {table} VALUES ('hers', 'A letter. It is from {word}.'), ('other', 'A lantern.')")
    query = f"SELECT c.text FROM {table} AS d, chunks(d.text, size => 40) AS c"
    status(admin, f"CREATE MATERIALIZED VIEW {table}_chunks AS {query}")
    run_job(admin, "index", f"{table}_chunks", column="text", type="fts")
    status(admin, f"DELETE FROM {table} WHERE name = 'hers'")
    status(admin, f"REFRESH MATERIALIZED VIEW {table}_chunks")
    run_job(admin, "erase", table, filter="name = 'hers'")
    assert files_with(server.root, word) == []
    assert [row["text"] for row in admin.post(f"tables/{table}_chunks/search", 200, text="lantern")["results"]] == [
        "A lantern."
    ]


def test_writes_during_an_erasure_all_stand_and_masks_still_follow_their_column(server, admin, ada):
    table = server.put(people(person=ada))
    status(admin, f"CREATE TAG 'kept' ON {table}")
    analyst = server.person(grant(table, masks={"email": "redact"}))
    status(admin, f"ALTER TABLE {table} RENAME COLUMN email TO address")
    assert len(rows(analyst, f"SELECT * FROM {table} VERSION AS OF 'kept'")) == 20
    job, added = submit_job(admin, "erase", table, filter=f"address = '{ada}'"), []
    while admin.get(f"jobs/{job['id']}")["state"] in ("queued", "running"):
        added.append(100 + len(added))
        status(admin, f"INSERT INTO {table} VALUES ({added[-1]}, 'north', 'new')")
        status(admin, f"UPDATE {table} SET tenant = 'moved' WHERE id = {added[-1] % 20}")
    assert ended(admin, job)["state"] == "succeeded"
    assert ids(admin, table) == OTHERS + added
    assert values(analyst, f"SELECT email FROM {table} VERSION AS OF 'kept'") == ["***"] * 19
    assert set(values(analyst, f"SELECT address FROM {table}")) == {"***"}


def test_a_dry_run_tells_of_a_versioned_bucket_and_of_external_blobs(admin, s3, tmp_path):
    store, name = replace(s3, bucket=fresh_name().replace("_", "-")), fresh_name("cat")
    store.client.create_bucket(Bucket=store.bucket)
    store.client.put_bucket_versioning(Bucket=store.bucket, VersioningConfiguration={"Status": "Enabled"})
    lake = Lake(name, store.location(store.new_root()))
    (outside := tmp_path / "scan").write_bytes(b"scan")
    scans = lance.blob_array([outside.as_uri()] * 20)
    table = lake.put(people().append_column(lance.blob_field("media"), scans), allow_external_blob_outside_bases=True)
    lake.attach(admin, store.settings)
    planned = run_job(admin, "erase", table, filter="id = 7", dry_run=True)["result"]
    admin.delete(f"catalogs/{name}")
    assert beyond(planned) == {"external_blobs": [], "versioned_bucket": [name], "backups": []}
    assert planned["external_blobs"] == 1
