import json
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import lance
import pyarrow as pa
import pytest

from lancegate.client import Session
from tests.support.data import NORTH_ONLY, clips, noise
from tests.support.imports import put_blob
from tests.support.server import grant, wait_until

WRITER = "data:SelectTable data:InsertTable data:UpdateTable"


@pytest.mark.parametrize("size", [0, 10, 5 * 2**20])
def test_a_body_replaces_one_cell_in_one_commit(server, admin, size):
    table, body = server.put(clips([b"a", b"b"])), noise(size)
    reply = put_blob(admin, table, iter([body[:5], body[5:]]), 1, {"content-type": "application/json"})
    assert (reply.status_code, reply.json()) == (200, {"version": 2, "size": size, "created": False})
    assert [admin.blob(table, key).content for key in (0, 1)] == [b"a", body]
    assert sorted(row["tenant"] for row in admin.rows(table)) == ["north", "south"]


def test_a_new_key_or_none_adds_a_row(server, admin):
    table = server.put(clips([b"a"]).append_column("day", pa.array([None], pa.date32())))
    values = json.dumps({"tenant": "east", "day": "2024-01-31"})
    assert put_blob(admin, table, b"keyed", 7, values=values).status_code == 201
    assert put_blob(admin, table, b"unkeyed", values='{"id": "8"}').status_code == 201
    assert [admin.blob(table, key).content for key in (7, 8)] == [b"keyed", b"unkeyed"]
    assert put_blob(admin, table, b"alone").status_code == 201
    assert put_blob(admin, server.put(clips([b"a"]).select(["media"])), b"alone").status_code == 201
    row = server.dataset(table).to_table(["tenant", "day"], "id = 7").to_pylist()
    assert row == [{"tenant": "east", "day": date(2024, 1, 31)}]


def test_other_kinds_of_column_and_key_work_too(server, admin):
    table = server.put(pa.table({"id": [date(2024, 1, 1)], "media": [b"a"], "more": lance.blob_array([b"kept"])}))
    assert [put_blob(admin, table, b"b", key).status_code for key in ("2024-01-01", "2024-01-02")] == [200, 201]
    assert admin.blob(table, "2024-01-01").content == admin.blob(table, "2024-01-02").content == b"b"
    assert admin.blob(table, "2024-01-01", column="more").content == b"kept"
    row_id = server.dataset(table).to_table([], with_row_id=True)["_rowid"][0].as_py()
    assert put_blob(admin, table, b"c", row_id, key_column="_rowid").status_code == 200
    assert put_blob(admin, table, b"c", 999, key_column="_rowid").status_code == 404


def test_the_python_client_streams_a_file(server, admin, tmp_path):
    table, file = server.put(clips([b"a"])), tmp_path / "clip"
    file.write_bytes(noise(3 * 2**20))
    with Session(server.url, admin.key) as session:
        stored = session.write_blob(table, "media", file, key_column="id", key_value=4, values={"tenant": "north"})
    assert (stored["created"], admin.blob(table, 4).content) == (True, file.read_bytes())


def test_a_branch_takes_an_upload_and_main_stays(server, admin):
    table = server.put(clips([b"a"]))
    server.dataset(table).create_branch("draft")
    assert put_blob(admin, table, b"b", 0, branch="draft").status_code == 200
    assert [admin.blob(table, 0, branch=branch).content for branch in ("main", "draft")] == [b"a", b"b"]


def test_a_request_that_cannot_work_changes_nothing(server, admin):
    table = server.put(clips([b"a", b"b", b"c"]))
    for status, key, headers, query in (
        (409, "north", None, {"key_column": "tenant"}),
        (400, "x", None, {}),
        (400, 1, None, {"column": "tenant"}),
        (400, 1, None, {"version": 1}),
        (400, 1, None, {"offset": 5}),
        (400, None, None, {"key_column": "id"}),
        (400, 9, None, {"values": '{"id": 10}'}),
        (400, None, None, {"values": '{"id": "ten"}'}),
        (400, None, None, {"values": '{"media": {"uri": "file:///elsewhere"}}'}),
        (412, 1, {"if-none-match": "*"}, {}),
        (412, 9, {"if-match": "*"}, {}),
        (412, 1, {"if-match": admin.blob(table, 0).headers["etag"]}, {}),
    ):
        assert put_blob(admin, table, b"new", key, headers, **query).status_code == status, (key, headers, query)
    assert server.dataset(table).version == 1
    assert put_blob(admin, table, b"new", 1, {"if-match": admin.blob(table, 1).headers["etag"]}).status_code == 200


def test_an_upload_is_held_to_the_writers_policy(server, stranger):
    table = server.put(clips([b"a", b"b"]))
    north, masked = (server.person(grant(table, WRITER, **rule)) for rule in (NORTH_ONLY, {"masks": {"media": "null"}}))
    narrow = server.person(grant(table), grant(table, "data:UpdateTable data:InsertTable", **NORTH_ONLY))
    assert put_blob(server.nobody, table, b"x", 0).status_code == 401
    for person in (stranger, server.person(grant(table)), masked):
        assert put_blob(person, table, b"x", 0).status_code == 403
    hidden, missing = (put_blob(north, table, b"x", key) for key in (1, 99))
    assert (hidden.status_code, hidden.json()) == (403, missing.json())
    assert put_blob(narrow, table, b"x", 1, values='{"tenant": "north"}').status_code == 404
    assert server.dataset(table).version == 1
    assert put_blob(north, table, b"x", 0).status_code == 200
    assert put_blob(north, table, b"x", 2, values='{"tenant": "north"}').status_code == 201
    assert put_blob(masked, table, b"x", 3).status_code == 201


def test_uploads_under_one_new_key_make_one_row(server, admin):
    table = server.put(clips([b"a"]))
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda _: put_blob(admin, table, b"x", 5).status_code, range(4))
    assert sorted(statuses) == [200, 200, 200, 201]
    assert server.dataset(table).count_rows() == 2


@pytest.mark.parametrize("framing", ["content-length: 9000000\r\n\r\n", "transfer-encoding: chunked\r\n\r\n895440\r\n"])
def test_a_cut_off_upload_changes_nothing_and_leaves_nothing(server, admin, framing):
    table = server.put(clips([b"a"]))
    target = f"/admin/lance/blob?table={table}&column=media&key_column=id&key_value=0"
    earlier = set(server.home.glob("spool/body-*"))  # other tests kill processes, which leave theirs
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"PUT {target} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {admin.key}\r\n{framing}".encode())
        connection.sendall(noise(3 * 2**20))
        spooled = wait_until(lambda: set(server.home.glob("spool/body-*")) - earlier)
    wait_until(lambda: not any(path.exists() for path in spooled))
    assert (server.dataset(table).version, admin.blob(table, 0).content) == (1, b"a")
