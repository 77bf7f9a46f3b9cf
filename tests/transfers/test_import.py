import io
import json
import os
import time
import uuid
import zipfile
from datetime import timedelta

import lance
import pyarrow as pa
import pytest
from django.utils import timezone

from lancegate.records.iam.models import User
from lancegate.records.uploads.models import Upload
from lancegate.services import spool
from lancegate.services.transfers import upload_store
from tests.support.data import NORTH_ONLY, clips, customers, noise, picture
from tests.support.imports import import_files, upload
from tests.support.jobs import ended, submit_job
from tests.support.server import fresh_name, grant, run_command

ORDERS = "Orders;;\n\nid;zip;price\n1;01234;1,5\n2;99999;2,25\n"


def test_a_preview_shows_what_the_job_then_commits(server, admin):
    table = fresh_name()
    options = {"upload": upload(admin, table, {"orders.csv": ORDERS}), "types": {"id": "int32"}}
    preview = admin.post("import-previews", 200, table=table, options=options)
    assert [column["type"] for column in preview["columns"]] == ["int32", "string", "float64"]
    assert (preview["mode"], preview["count"], preview["separator"]) == ("create", 2, ";")
    assert not server.location(table).exists()

    job = ended(admin, submit_job(admin, "import", table, **options))
    assert job["result"] == {"rows": 2, "files": 1, "version": 1, "created": True, "notes": preview["notes"]}, job
    assert server.dataset(table).to_table().to_pylist() == preview["rows"]
    admin.post("jobs", 404, kind="import", table=table, options=options)
    assert not (server.home / "uploads" / options["upload"].replace("-", "")).exists()


def test_a_bad_row_commits_nothing_and_the_upload_can_be_corrected(server, admin):
    table = server.put(customers(2))
    job = import_files(admin, table, {"a.csv": "id,tenant\n" + "7,north\n" * 20_000, "b.csv": "id,tenant\n8,a\n?,b\n"})
    assert job["error"].startswith("b.csv, line 3: '?' does not fit the int64 column 'id'")
    assert server.dataset(table).version == 1
    job = ended(admin, submit_job(admin, "import", table, **job["options"], null_values=["?"]))
    assert (job["result"]["version"], server.dataset(table).count_rows()) == (2, 20_004)


def test_an_upload_is_imported_once_however_often_it_is_submitted(server, admin):
    table = server.put(customers(2))
    body = {"kind": "import", "table": table, "options": {"upload": upload(admin, table, {"a.csv": "id\n7\n"})}}
    replies = [admin.http.post("/api/v1/jobs", json=body) for _ in range(2)]
    assert [ended(admin, reply.json())["state"] for reply in replies if reply.is_success].count("succeeded") == 1
    assert server.dataset(table).count_rows() == 3


def test_options_that_cannot_work_are_refused_at_once(server, admin):
    table = server.put(customers(2))
    files = upload(admin, table, {"a.csv": ORDERS})
    for status, options in (
        (400, {"encoding": "rot13"}),
        (400, {"types": {"id": "number"}}),
        (400, {"path": "a.csv"}),
        (404, {"upload": "../secret-key"}),
        (409, {"mode": "create"}),
    ):
        admin.post("jobs", status, kind="import", table=table, options={"upload": files} | options)
    admin.post("jobs", 404, kind="import", table=fresh_name(), options={"upload": files, "mode": "append"})


def test_an_import_is_held_to_the_writers_policy(server, stranger):
    table = server.put(customers(2))
    stranger.post("uploads", 403, table=table)
    writer = server.person(grant(table, "data:SelectTable data:InsertTable", masks={"email": "redact"}, **NORTH_ONLY))
    assert "row filter" in import_files(writer, table, {"a.csv": "id,tenant\n4,north\n5,south\n"})["error"]
    assert import_files(writer, table, {"a.csv": "id,tenant,email\n4,north,a@b.c\n"})["state"] == "succeeded"
    assert server.dataset(table).to_table()["email"].to_pylist()[2:] == ["a@b.c"]
    options = {"upload": upload(writer, table, {"a.csv": ORDERS})}
    writer.post("jobs", 403, kind="import", table=fresh_name(), options=options)


def test_an_upload_belongs_to_its_uploader(server, admin):
    table = fresh_name()
    owner = server.person(grant(table, "table:Create"))
    files = upload(owner, table, {"a.csv": ORDERS})
    admin.get(f"uploads/{files}", 404)
    admin.delete(f"uploads/{files}", 404)
    admin.post("import-previews", 404, table=table, options={"upload": files})
    admin.post("jobs", 404, kind="import", table=table, options={"upload": files})
    assert admin.http.put(f"/api/v1/uploads/{files}/files/a.csv", content=b"x").status_code == 404
    assert owner.get(f"uploads/{files}")["files"] == [{"name": "a.csv", "size": len(ORDERS)}]
    owner.delete(f"uploads/{files}")
    assert owner.list_all("uploads") == []


def test_an_arrow_file_cannot_name_a_file_of_the_server(server, admin, tmp_path):
    (tmp_path / "private").write_text("private")
    rows = clips([(tmp_path / "private").as_uri()])
    with pa.ipc.new_file(sink := io.BytesIO(), rows.schema) as writer:
        writer.write_table(rows)
    table = fresh_name()
    assert "external_bases" in import_files(admin, table, {"a.arrow": sink.getvalue()})["error"]
    assert not server.location(table).exists()


def test_files_go_into_the_blob_column_of_a_table_that_exists(server, admin):
    table = server.put(clips([b"old"]))
    assert import_files(admin, table, {"a.png": picture()})["state"] == "succeeded"
    assert server.dataset(table).take_blobs("media", indices=[1])[0].read() == picture()


def test_the_command_imports_a_folder_as_one_row_for_each_file(server, admin, tmp_path):
    files = {"a b#1%.png": picture(), "empty.bin": b"", "sub/größe.bin": noise(5 * 2**20)}
    (tmp_path / "sub").mkdir()
    for name, content in (files | {".DS_Store": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    table = fresh_name()
    done = run_command("import", table, tmp_path, URL=server.url, KEY=admin.key)
    assert json.loads(done.stdout)["rows"] == 3, done.stderr
    dataset = lance.dataset(server.location(table))
    rows = dataset.to_table(["name", "type", "size"]).to_pylist()
    assert rows[0] == {"name": "a b#1%.png", "type": "image/png", "size": len(picture())}
    blobs = dataset.take_blobs("blob", indices=[0, 1, 2])
    assert {row["name"]: blob.read() for row, blob in zip(rows, blobs, strict=True)} == files


def test_the_command_previews_and_reports_a_fault(server, admin, tmp_path):
    (file := tmp_path / "a.csv").write_bytes("name,n\nZoë,1\n".encode("cp1252"))
    table, where = fresh_name(), {"URL": server.url, "KEY": admin.key}
    failed = run_command("import", table, file, **where)
    assert (failed.returncode, "a.csv, line 2: this is not utf-8" in failed.stderr) == (1, True)
    shown = run_command("import", table, file, "--preview", "--encoding", "cp1252", "--type", "n=string", **where)
    assert json.loads(shown.stdout)["rows"] == [{"name": "Zoë", "n": "1"}]
    assert not server.location(table).exists()


@pytest.mark.django_db
def test_expired_uploads_and_abandoned_bodies_are_removed(settings, tmp_path):
    settings.UPLOADS, settings.SPOOL = tmp_path / "uploads", tmp_path
    user = User.objects.create(name="ann")
    old, new = (Upload.objects.create(user=user, expires_at=timezone.now() + timedelta(hours=n)) for n in (-1, 1))
    for each in (old, new):
        (settings.UPLOADS / each.id.hex).mkdir(parents=True)
    (multipart := settings.UPLOADS / str(old.id)).mkdir()
    (settings.UPLOADS / uuid.uuid4().hex).mkdir()  # of an upload whose user was deleted
    upload_store.remove_expired()
    assert set(settings.UPLOADS.iterdir()) == {settings.UPLOADS / new.id.hex, multipart}
    (abandoned := tmp_path / "body-left").touch()
    os.utime(abandoned, (0, time.time() - 2 * 24 * 3600))
    with spool.new_file() as current:
        spool.remove_abandoned()
        assert [str(path) for path in tmp_path.glob("body-*")] == [current.name]


@pytest.mark.sample
def test_archives_of_rows_and_of_pictures_are_imported_by_the_job(server, admin):
    def zipped(name, content):
        with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
            archive.writestr(name, content)
        return {"a.zip": sink.getvalue()}

    orders, pictures = fresh_name(), fresh_name()
    assert import_files(admin, orders, zipped("orders.csv", ORDERS))["result"]["rows"] == 2
    assert import_files(admin, pictures, zipped("in/a.png", picture()))["result"]["rows"] == 1
    assert admin.blob(pictures, "in/a.png", column="blob", key_column="name").content == picture()
