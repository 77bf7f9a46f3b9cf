import datetime as dt
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import lance
import lancedb
import pyarrow as pa
import pytest

from tests.support.data import clips, customers, noise
from tests.support.server import fresh_name
from tests.support.writes import changed, data_files, keyed, send, stored, stream, upsert


def varied(with_blob):
    columns = {
        "id": [1, 2, 3],
        "unit price": pa.array([Decimal("1.25"), None, Decimal("3.00")], pa.decimal128(9, 2)),
        "select": ["a", "it's", None],
        "größe": pa.array([1, 2, 3], pa.int8()),
        "day": [dt.date(2020, 1, day) for day in (1, 2, 3)],
        "m": [{"x": 1}, {"x": 2}, None],
        "tags": [["a"], [], None],
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "doc": pa.array(['{"a":1}', None, "[2]"], pa.json_()),
        "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
    }
    rows = pa.table(columns)
    return rows.append_column(lance.blob_field("media"), lance.blob_array([b"a", None, b""])) if with_blob else rows


@pytest.mark.parametrize("with_blob", [False, True])
@pytest.mark.parametrize(
    "assignments",
    [
        {"unit price": "`unit price` * 2", "select": "concat(`select`, '!')", "größe": "`größe` + id"},
        {"id": "`größe` + 10", "größe": "id + 20"},
        {"vector": "[7.5, 8]", "tags": "['b', 'c']", "day": "date '2031-02-03'"},
        {"select": "NULL", "m": "NULL", "tags": "NULL", "vector": "NULL"},
        {"doc": "'{\"b\":2}'", "kind": "'z'"},
    ],
    ids=lambda assignments: "-".join(assignments),
)
def test_an_update_gives_what_lance_itself_gives(server, admin, tmp_path, with_blob, assignments):
    table, own = server.put(varied(with_blob)), lance.write_dataset(varied(with_blob), tmp_path)
    own.update(assignments, "m.x >= 1")
    reply = send(admin, table, "update", {"updates": list(assignments.items()), "predicate": "m.x >= 1"})
    assert reply == {"version": 2, "updated_rows": 2}
    names = varied(False).column_names
    assert stored(server, table, columns=names).to_pylist() == own.to_table(names).sort_by("id").to_pylist()


@pytest.mark.parametrize("with_blob", [False, True])
def test_changes_keep_stable_row_ids_and_indexes_true(server, admin, with_blob):
    rows = clips([b"x"] * 6) if with_blob else customers(6)
    table = server.put(rows, enable_stable_row_ids=True, max_rows_per_file=2)
    for column in ("id", "tenant"):
        server.dataset(table).create_scalar_index(column, "BTREE")
    send(admin, table, "update", {"updates": [["tenant", "'west'"]], "predicate": "id IN (1, 2, 3)"})
    send(admin, table, "delete", {"predicate": "id = 2"})
    upsert(admin, table, pa.table({"id": [4, 9], "tenant": ["west", "west"]}))
    dataset = server.dataset(table)
    dataset.validate()
    assert stored(server, table, filter="tenant = 'west'")["id"].to_pylist() == [1, 3, 4, 9]
    assert [dataset.count_rows(text) for text in ("tenant = 'south'", "tenant = 'north'", "id >= 1")] == [1, 1, 5]
    assert stored(server, table, with_row_id=True)["_rowid"].to_pylist() == [0, 1, 3, 4, 5, 6]


@pytest.mark.parametrize("version", ["legacy", "2.0", "2.1"])
def test_a_table_in_an_older_format_stays_in_it(server, admin, version):
    table = server.put(customers(4), data_storage_version=version)
    before = server.dataset(table).data_storage_version
    send(admin, table, "insert", customers(2, 4))
    send(admin, table, "update", {"updates": [["code", "'new'"]], "predicate": "id = 1"})
    send(admin, table, "delete", {"predicate": "id = 0"})
    upsert(admin, table, changed(customers(2, 5), code="new"))
    assert stored(server, table)["code"].to_pylist() == ["new", "2", "secret-3", "4", "new", "new"]
    assert server.dataset(table).data_storage_version == before


MERGES = {
    "upsert": lambda merge: merge.when_matched_update_all().when_not_matched_insert_all(),
    "insert only": lambda merge: merge.when_not_matched_insert_all(),
    "condition": lambda merge: merge.when_matched_update_all(where="target.n < source.n AND target.tenant = 'north'"),
    "mirror": lambda merge: (
        merge.when_matched_update_all().when_not_matched_insert_all().when_not_matched_by_source_delete("id > 0")
    ),
}


@pytest.mark.parametrize("with_blob", [False, True])
@pytest.mark.parametrize("clauses", MERGES)
def test_a_merge_gives_what_embedded_lancedb_gives(server, admin, tmp_path, clauses, with_blob):
    rows = clips([b"x"] * 8).append_column("n", pa.array(range(8)))
    rows = rows if with_blob else rows.drop_columns("media")
    source = pa.table({"id": [6, 2, 3, 4, 20, None], "tenant": ["new"] * 6, "n": [5] * 6})
    outcomes = []
    for table in (admin.connect().open_table(server.put(rows)), lancedb.connect(tmp_path).create_table("t", rows)):
        result = MERGES[clauses](table.merge_insert("id")).execute(source)
        left = table.search().select(["id", "tenant", "n"]).to_arrow().sort_by("id").to_pylist()
        outcomes.append(
            (result.version, result.num_inserted_rows, result.num_updated_rows, result.num_deleted_rows, left)
        )
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("rows", [customers(4), clips([b"x"] * 4)], ids=["plain", "blobs"])
def test_a_merge_on_several_columns_matches_on_all_and_refuses_an_ambiguous_source(server, admin, rows):
    table = server.put(rows)
    reply = upsert(admin, table, pa.table({"id": [0, 1], "tenant": ["north", "north"]}), on=["id", "tenant"])
    assert (reply["num_updated_rows"], reply["num_inserted_rows"]) == (1, 1)
    assert "mbiguous" in upsert(admin, table, pa.table({"id": [2, 2], "tenant": ["a", "b"]}), 400)["error"]


def test_rows_may_come_in_narrower_types_another_order_or_without_nullable_columns(server, admin):
    table = server.put(customers(1))
    send(admin, table, "insert", pa.table({"code": pa.array(["c"], pa.large_string()), "id": pa.array([7], pa.int8())}))
    assert stored(server, table).to_pylist()[1] == {"id": 7, "tenant": None, "email": None, "code": "c"}


BAD_WRITES = [
    ("insert", pa.table({"id": [1], "extra": [1]}), "extra"),
    ("insert", pa.table({"id": ["1"]}), "holds int64"),
    ("insert", pa.table({"id": [1.5]}), "'id'"),
    ("insert", pa.table({"id": [1, None]}), "cannot be null"),
    ("insert", pa.table({"code": ["a"]}), "'id'"),
    ("insert", pa.table([[1], [2]], names=["id", "id"]), "twice"),
    ("insert", stream(keyed(2000), 100)[:-500], "Arrow"),
    ("insert", stream(keyed(2000), 100)[:-500] + stream(keyed(0))[-8:], "Arrow"),
    ("insert", b"not arrow", "Arrow"),
    ("update", {"updates": [["absent", "1"]]}, "absent"),
    ("update", {"updates": [["id", "CAST(code AS int)"]]}, "cast"),
    ("update", {"updates": [["id", "NULL"]]}, "cannot be null"),
    ("update", {"updates": [["code", "'a') OR ('b'"]]}, "closes nothing"),
    ("update", {"updates": [["code"]]}, "pairs"),
    ("update", {"updates": []}, "at least one"),
    ("delete", {"predicate": ""}, "empty"),
    ("delete", {}, "predicate"),
    ("delete", {"predicate": "\"code\" = '0'"}, "backticks"),
    ("merge_insert", keyed(1), "nothing"),
]


@pytest.mark.parametrize(("route", "body", "named"), BAD_WRITES, ids=[f"{r} {n}" for r, _, n in BAD_WRITES])
def test_bad_input_names_its_cause_and_leaves_no_trace(server, admin, route, body, named):
    table = server.put(keyed(4))
    files = data_files(server, table)
    error = send(admin, table, route, body, 400)["error"]
    assert named in error
    assert str(server.root) not in error
    assert ".rs:" not in error
    assert (server.dataset(table).version, data_files(server, table)) == (1, files)


def test_a_key_with_an_apostrophe_deletes_one_row(server, admin):
    table = admin.connect().create_table(fresh_name(), pa.table({"key": ["it's", "plain"]}))
    assert table.delete("key = 'it''s'").num_deleted_rows == 1
    assert table.search().to_list() == [{"key": "plain"}]


def test_a_streamed_upload_arrives_whole_and_a_cut_one_commits_nothing(server, admin):
    large = pa.table({"id": range(20), "data": [noise(2**20, seed) for seed in range(20)]})
    name = server.put(large[:0])
    table = admin.connect().open_table(name)
    table.add(large[:3])
    table.add(large)
    half = stream(large, 1)[: 10 * 2**20]
    head = f"POST /v1/table/{name}/insert/ HTTP/1.1\r\nhost: localhost\r\nx-api-key: {admin.key}\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"{head}transfer-encoding: chunked\r\n\r\n{len(half):x}\r\n".encode() + half + b"\r\n")
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            connection.recv(1024)
    assert server.dataset(name).to_table() == pa.concat_tables([large[:3], large])


def test_simultaneous_writers_lose_and_double_nothing(server, admin):
    table = server.put(pa.table({"id": [0], "n": [0]}))

    def work(number):
        send(admin, table, "update", {"updates": [["n", "n + 1"]], "predicate": "id = 0"})
        upsert(admin, table, pa.table({"id": [1 + number % 3], "n": [1]}))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))
    assert stored(server, table).to_pydict() == {"id": [0, 1, 2, 3], "n": [12, 1, 1, 1]}


def test_a_race_with_another_program_is_retried_on_the_server(server, admin):
    table = server.put(pa.table({"id": [0, 1], "n": [0, 0]}))

    def other_program():
        for _ in range(15):
            server.dataset(table).update({"n": "n + 1"}, "id = 0", conflict_retries=100)

    other = threading.Thread(target=other_program)
    other.start()
    for _ in range(10):
        send(admin, table, "update", {"updates": [["n", "n + 1"]], "predicate": "id = 0"})
    other.join()
    assert stored(server, table)["n"].to_pylist() == [25, 0]


def test_a_write_that_is_sent_again_is_made_once(server, admin):
    table, same = server.put(pa.table({"id": [0], "n": [0]})), {"x-request-id": fresh_name()}
    with ThreadPoolExecutor(3) as pool:
        replies = pool.map(
            lambda _: send(admin, table, "update", {"updates": [["n", "n + 1"]]}, headers=same), range(3)
        )
    assert list(replies) == [{"version": 2, "updated_rows": 1}] * 3
    for key in (1, 1, 2):
        send(admin, table, "insert", pa.table({"id": [key], "n": [0]}), headers=same)
    assert stored(server, table).to_pydict() == {"id": [0, 1, 2], "n": [1, 0, 0]}


def test_writes_to_a_branch_leave_main_alone(server, admin):
    name = server.put(customers(4))
    server.dataset(name).create_branch("dev")
    branch = admin.connect().open_table(name, branch="dev")
    branch.add(customers(2, 4))
    branch.update("id = 0", {"code": "new"})
    branch.delete("id = 1")
    branch.merge_insert("id").when_matched_update_all().execute(changed(customers(1, 2), code="new"))
    branch.add_columns({"twice": "id * 2"})
    assert (branch.count_rows(), branch.count_rows("code = 'new'"), branch.count_rows("twice = 10")) == (5, 2, 1)
    branch.add(customers(1), mode="overwrite")
    assert (branch.count_rows(), server.dataset(name).version) == (1, 1)


def test_overwriting_with_the_same_columns_keeps_the_primary_key(server, admin):
    table = server.put(keyed(4))
    send(admin, table, "insert", customers(1), mode="overwrite")
    assert server.dataset(table).schema.field("id").metadata == keyed().schema.field("id").metadata
    send(admin, table, "insert", pa.table({"other": [1]}), mode="overwrite")
    assert server.dataset(table).to_table().to_pydict() == {"other": [1]}


def test_each_commit_records_who_made_it(server):
    name = fresh_name()
    writer = server.person({"effect": "allow", "actions": ["*"], "resources": [f"lance.public.{name}"]})
    table = writer.connect().create_table(name, customers(4))
    table.add(customers(1, 4))
    table.update("id = 0", {"code": "new"})
    table.delete("id = 1")
    upsert(writer, name, customers(1))
    table.add(customers(2), mode="overwrite")
    dataset = server.dataset(name)
    assert {dataset.read_transaction(v).transaction_properties["lancegate.user"] for v in range(1, 7)} == {writer.name}
    table.add_columns({"twice": "id * 2"})
    table.alter_columns({"path": "twice", "rename": "double"})
    table.drop_columns(["double"])
    server.put(customers(1), name, mode="append")
    assert [version["author"] for version in writer.list_all(f"tables/{name}/versions")] == [None] + [writer.name] * 9


@pytest.mark.parametrize("rows", [customers(2), clips([b"x"] * 2)], ids=["plain", "blobs"])
def test_a_merge_past_its_time_budget_commits_nothing(server, admin, rows):
    table = server.put(rows)
    query = {"on": "id", "when_matched_update_all": True}
    reply = admin.http.post(
        f"/v1/table/{table}/merge_insert", params=query, content=stream(rows), headers={"x-request-timeout-ms": "0"}
    )
    assert (reply.is_client_error, "time" in reply.text, server.dataset(table).version) == (True, True, 1)
