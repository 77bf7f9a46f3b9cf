"""Two web servers, two workers and two schedulers that share only PostgreSQL, Redis, S3 and the secret key."""

import io
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support import lsm, sql
from tests.support.compose import Deployment
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.imports import upload
from tests.support.jobs import ended, run_job, submit_job
from tests.support.postgres import query
from tests.support.server import LANCEGATE, Person, fresh_name, grant, wait_until
from tests.support.writes import blobs, send, upsert


@pytest.fixture(scope="module")
def lake(tmp_path_factory, s3):
    with Deployment(tmp_path_factory.mktemp("lake"), s3) as deployment:
        yield deployment.start()


def waiting_files(lake):
    return list((lake.root / ".lancegate-uploads").rglob("*"))


def test_a_revocation_on_one_server_holds_on_the_other_within_a_second(lake):
    table, name = lake.put(clips([b"north", b"south"])), fresh_name("user")
    lake.one.post("users", name=name, attributes={"tenant": "north"})
    lake.one.post("policies", name=name, users=[name], statements=[grant(table, **NORTH_ONLY)])
    key = lake.one.post(f"users/{name}/keys")
    reader = Person(lake.other.server, name, key["secret"])
    assert [reader.blob(table, row).status_code for row in (0, 1)] == [200, 404]
    link = reader.post("blob-links", table=table, column="media", key_column="id", key_value="0")["url"]
    link = link.replace(lake.other.server.url, lake.one.server.url)
    nobody = Person(lake.one.server, "", None)
    assert nobody.http.get(link).content == b"north"

    for revoked, status in ((f"policies/{name}", 403), (f"users/{name}/keys/{key['id']}", 401)):
        reader.blob(table, 0)
        lake.one.delete(revoked)
        within_a_second = time.monotonic() + 1
        while time.monotonic() < within_a_second:  # requests in the meantime must not prolong what is cached
            reader.http.get("/api/v1/me")
            time.sleep(0.1)
        assert reader.blob(table, 0).status_code == nobody.http.get(link).status_code == status
        reader.get(f"tables/{table}/rows", status)
    assert {record["outcome"] for record in lake.one.list_all("audit", user=name)} == {"allowed", "denied"}


def test_a_change_of_a_policy_s_holders_does_not_undo_a_change_of_its_statements(lake):
    name, narrow = fresh_name("policy"), [grant("t", **NORTH_ONLY)]
    lake.one.post("policies", name=name, statements=[grant("t")])
    with ThreadPoolExecutor() as pool, pytest.importorskip("psycopg").connect(lake.database) as rival:
        rival.execute("UPDATE iam_policy SET statements = %s WHERE name = %s", (json.dumps(narrow), name))
        change = pool.submit(lake.other.patch, f"policies/{name}", users=[])
        wait_until(lambda: query(lake.database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert change.result()["statements"] == lake.one.get(f"policies/{name}")["statements"] == narrow


def test_text_that_postgresql_cannot_hold_is_bad_input(lake):
    space = fresh_name("space")
    for text in ({"a\0": "b"}, {"a": "b\0"}):
        reply = lake.one.http.post(f"/v1/namespace/lance${space}/create", json={"properties": text})
        assert reply.status_code == 400, reply.text
    lake.one.post("policies", 400, name=space, statements=[grant("t", row_filter="tenant = '\0'")])
    assert lake.other.http.post(f"/v1/namespace/lance${space}/create", json={}).is_success


def test_the_parts_of_an_upload_may_go_to_either_server(lake):
    table = lake.put(customers(1))
    upload_id = send(lake.one, table, "multipart_write/create")["upload_id"]
    for admin, part, first in ((lake.one, "a", 90), (lake.other, "b", 3), (lake.other, "a", 1)):
        send(admin, table, "insert", customers(2, first), upload_id=upload_id, upload_part_id=part)
    send(lake.one, table, "insert", customers(1).select(["id"]), 400, upload_id=upload_id)
    assert len([path for path in waiting_files(lake) if path.endswith(".part")]) == 2
    lake.one.post("catalogs/lance/refresh", 200)
    assert not [each for each in lake.one.list_all("namespaces", catalog="lance") if "upload" in each["name"]]
    for admin in (lake.one, lake.other):
        assert send(admin, table, "multipart_write/complete", upload_id=upload_id) == {"version": 2}
    assert (lake.dataset(table).to_table(), waiting_files(lake)) == (customers(5), [])


def test_files_that_one_server_took_are_previewed_by_the_other_and_imported_by_a_worker(lake):
    table, parquet = fresh_name(), io.BytesIO()
    pq.write_table(customers(2).select(["id", "tenant"]), parquet)
    files = {"a.parquet": parquet.getvalue(), "b.csv": "id,tenant\n2,east\n"}
    options = {"upload": upload(lake.one, table, files)}
    preview = lake.other.post("import-previews", 200, table=table, options=options)
    run_job(lake.other, "import", table, **options)
    assert lake.dataset(table).to_table().to_pylist() == preview["rows"]
    assert [row["id"] for row in preview["rows"]] == [0, 1, 2]

    table, film = fresh_name(), noise(9 * 2**20)
    run_job(lake.one, "import", table, upload=upload(lake.other, table, {"film.bin": film, "empty.bin": b""}))
    assert lake.dataset(table).take_blobs("blob", indices=[0])[0].read() == film
    assert waiting_files(lake) == []


def test_a_write_that_is_sent_again_to_the_other_server_is_made_once(lake):
    table, same = lake.put(customers(1)), {"x-request-id": fresh_name()}
    replies = [send(admin, table, "insert", customers(1, 1), headers=same) for admin in (lake.one, lake.other)]
    assert (replies[0], lake.dataset(table).count_rows()) == (replies[1], 2)


def test_a_sql_session_is_the_same_on_both_servers(lake):
    table, session = lake.put(customers(4)), {"session": fresh_name()}
    sql.rows(lake.one, "SET lance.wap.branch = 'stage'", **session)
    sql.rows(lake.other, f"DELETE FROM {table} WHERE id < 3", **session)
    assert lake.dataset(table).count_rows() == 4
    lake.one.post(f"tables/{table}/branches/stage/publish", 200)
    assert lake.dataset(table).count_rows() == 1


def test_failed_sign_ins_add_up_across_servers(lake):
    name = fresh_name("user")
    lake.one.post("users", name=name, password="the right password")
    key = lake.one.post(f"users/{name}/keys")["secret"]
    here, there = (Person(admin.server, name, key) for admin in (lake.one, lake.other))
    # Hashing a password is slow, so all but one failure are put on record directly.
    insert = "INSERT INTO iam_signinattempt (account, address, time) SELECT %s, '', now() FROM generate_series(1, 9)"
    query(lake.database, insert, name)
    guess = {"current_password": "a wrong password", "new_password": "another long password"}
    here.post("me/password", 400, **guess)
    there.post("me/password", 429, **guess)


def test_writers_on_both_servers_take_turns_and_double_nothing(lake):
    table = lake.put(customers(1))

    def write(number):
        upsert((lake.one, lake.other)[number % 2], table, customers(1, first=1 + number // 4))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(16)))
    assert sorted(lake.dataset(table).to_table()["id"].to_pylist()) == list(range(5))


def test_both_servers_find_the_writer_and_a_worker_checkpoints_what_it_logged(lake):
    table = lake.put(lsm.keyed(range(2)))
    lake.one.post(f"tables/{table}/lsm", sharding="unsharded")
    for admin, note in ((lake.other, "first"), (lake.one, "second")):
        assert lsm.post_upsert(admin, table, lsm.keyed([1, 2], note)).json()["version"] == 0
    expected = {0: "old", 1: "second", 2: "second"}
    wait_until(lambda: lsm.notes(lake.other.rows(table)) == expected)
    run_job(lake.other, "checkpoint", table)
    assert lsm.notes(lake.dataset(table).to_table()) == expected


def test_a_schedule_that_both_schedulers_find_due_fires_once(lake):
    table, name = lake.put(customers(1)), fresh_name("rule")
    lake.one.post("schedules", name=name, job={"kind": "optimize", "table": table}, cron="0 0 1 1 *")
    blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'jobs_schedule'::regclass"
    with pytest.importorskip("psycopg").connect(lake.database) as connection:
        connection.execute(
            "UPDATE jobs_schedule SET next_run_at = now() + interval '1 second'; COMMIT;"
            "BEGIN; LOCK jobs_schedule IN SHARE MODE"
        )
        wait_until(lambda: query(lake.database, blocked) == [(2,)])
    for job in wait_until(lambda: lake.other.list_all("jobs", table=table)):
        assert ended(lake.one, job)["state"] == "succeeded"
    assert len(lake.other.list_all("jobs", table=table)) == 1


def test_a_writer_whose_lock_was_lost_does_not_commit(lake):
    table, program = lake.put(customers(1)), Path(__file__).with_name("slow_writer.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, program, table], env=lake.environment("web"), **pipes) as slow:
        session = int(slow.stdout.readline())
        assert query(lake.database, "SELECT pg_terminate_backend(%s, 60000)", session) == [(True,)]
        upsert(lake.other, table, customers(1, 1))
        assert slow.communicate("go on\n")[0].split() == ["refused", "committed"]
    assert sorted(lake.dataset(table).to_table()["id"].to_pylist()) == [0, 1, 2]


def test_a_backup_is_restored_only_into_an_empty_database_and_with_its_key(lake, tmp_path):
    user, backup, settings = fresh_name("user"), tmp_path / "backup.zip", lake.environment("web")
    lake.one.post("users", name=user)

    def run(command, **changed):
        changed = {f"LANCEGATE_{name}": value for name, value in changed.items()}
        done = subprocess.run([LANCEGATE, command, backup], env=settings | changed, capture_output=True, text=True)
        return done.stderr if done.returncode else "done"

    jobs = "SELECT last_value FROM jobs_job_number_seq"  # autopilot may queue one at any moment
    before = query(lake.database, jobs)
    assert run("backup") == "done"
    after = query(lake.database, jobs)
    empty = lake.postgres.new_database()
    assert "empty database" in run("restore")
    assert "LANCEGATE_DATABASE_URL" in run("restore", DATABASE_URL="")
    assert "LANCEGATE_SECRET_KEY" in run("restore", DATABASE_URL=empty, SECRET_KEY="another key")
    assert run("restore", DATABASE_URL=empty, SECRET_KEY="", HOME=str(tmp_path / "home")) == "done"
    assert (tmp_path / "home" / "secret-key").read_text() == settings["LANCEGATE_SECRET_KEY"]
    assert before <= query(empty, jobs) <= after
    for rows in ("SELECT name FROM iam_user", "SELECT * FROM catalog_catalog"):
        assert sorted(query(empty, rows)) == sorted(query(lake.database, rows))


def test_every_process_recovers_by_itself_when_postgresql_restarts(lake):
    table, fresh = lake.put(clips([b"before"])), lake.put(lsm.keyed([0]))
    lake.one.post(f"tables/{fresh}/lsm", sharding="unsharded")
    lake.postgres.stop()
    try:
        assert "database" in lake.one.http.get("/readyz").text
        assert lake.one.http.get("/healthz").is_success
        assert lake.other.blob(table, 0).status_code == 503
        send(lake.other, table, "insert", clips([b"lost"], 1), 503)
    finally:
        lake.postgres.start()
    wait_until(lake.is_ready)
    for number, admin in enumerate((lake.one, lake.other), 1):
        send(admin, table, "insert", clips([b"after"], number))
        assert admin.blob(table, number).content == b"after"
        assert sql.values(admin, f"SELECT count(*) FROM {table}") == [number + 1]
        lsm.upsert(admin.connect().open_table(fresh), lsm.keyed([number]))
    assert ended(lake.one, submit_job(lake.other, "checkpoint", fresh))["state"] == "succeeded"
    assert (blobs(lake.dataset(table)), lake.dataset(fresh).count_rows()) == (
        {0: b"before", 1: b"after", 2: b"after"},
        3,
    )
