"""Setting, reading and removing a write spec, and the routes around it."""

import pyarrow as pa
import pytest
from lancedb import RTEWriteSpec

from tests.support.clients import post
from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.lsm import KEY, enabled_table, held_write_lock, keyed, notes, post_upsert, upsert
from tests.support.server import grant, wait_until

BY_ID = {"mode": "bucket", "column": "id", "num_buckets": 2}


def with_key(rows, name="id"):
    position = rows.schema.get_field_index(name)
    return rows.set_column(position, rows.field(name).with_nullable(False).with_metadata(KEY), rows[name])


def test_all_indexes_no_index_and_a_list_stay_three_things(server, admin):
    name = server.put(keyed(range(10)))
    for column, kind in ("id", "BTREE"), ("note", "INVERTED"), ("tenant", "BITMAP"):
        server.dataset(name).create_scalar_index(column, kind)
    for asked, named in (None, ["id_idx", "note_idx"]), ([], []), (["note_idx"], ["note_idx"]):
        assert post(admin, name, "enable_rte", sharding=BY_ID, maintained_indexes=asked).is_success
        assert post(admin, name, "get_rte_spec").json()["rte_spec"]["maintained_indexes"] == asked
        assert post(admin, name, "get_lsm_write_spec").json()["lsm_write_spec"]["maintained_indexes"] == named
        assert admin.get(f"tables/{name}/lsm")["spec"]["maintained_indexes"] == asked
        assert post(admin, name, "disable_rte").is_success
    assert post(admin, name, "get_rte_spec").json() == {"rte_spec": None}
    assert post(admin, name, "get_lsm_stats").json() == {"lsm_stats": None}
    assert "tenant_idx" in post(admin, name, "enable_rte", sharding=BY_ID, maintained_indexes=["tenant_idx"]).text


@pytest.mark.parametrize(
    "spec",
    [
        RTEWriteSpec.unsharded(),
        RTEWriteSpec.identity("id"),
        RTEWriteSpec.bucket("id", 3).with_writer_config_defaults({"durable_write": "true", "max_memtable_rows": "2"}),
    ],
)
def test_a_spec_comes_back_as_it_was_set_and_unsetting_keeps_its_rows(server, admin, spec):
    name = server.put(keyed([0]))
    table = admin.connect().open_table(name)
    table.enable_rte(spec)
    got = table.get_rte_spec()
    assert (got.spec_type, got.column, got.num_buckets) == (spec.spec_type, spec.column, spec.num_buckets)
    assert got.writer_config_defaults == spec.writer_config_defaults
    assert "already has" in post(admin, name, "enable_rte", sharding=BY_ID).text
    result = upsert(table, keyed(range(9), "fresh"))
    assert (result.version, result.num_rows, server.dataset(name).count_rows()) == (0, 9, 1)
    table.disable_rte()
    assert notes(server.dataset(name).to_table()) == dict.fromkeys(range(9), "fresh")
    assert list(server.location(name).glob("*mem_wal")) == []
    assert upsert(table, keyed([9])).num_inserted_rows == 1


@pytest.mark.parametrize(
    ("rows", "body", "reason"),
    [
        (customers(), {}, "no primary key"),
        (keyed([1, 2, 1]), {}, "duplicate"),
        (with_key(clips([b"x"])), {}, "blobs"),
        (with_key(pa.table({"id": [0.5]})), {}, "float64"),
        (keyed([1]).append_column("extra", pa.array(["{}"], pa.json_())), {}, "JSON"),
        (keyed([1]), {"sharding": {"mode": "identity", "column": "tenant"}}, "not part of the primary key"),
        (keyed([1]), {"sharding": BY_ID | {"num_buckets": 1025}}, "1,024"),
        (keyed([1]), {"sharding": {"mode": "bucket"}}, "needs a column"),
        (keyed([1]), {"sharding": {"mode": "range"}}, "sharding.mode"),
        (keyed([1]), {"sharding": None}, "sharding is missing"),
        (keyed([1]), {"maintained_indexes": ["absent"]}, "absent"),
        (keyed([1]), {"writer_config_defaults": {"durable_write": "false"}}, "loses acknowledged rows"),
        (keyed([1]), {"writer_config_defaults": {"max_memtable_rows": "0"}}, "max_memtable_rows"),
        (keyed([1]), {"writer_config_defaults": {"speed": "11"}}, "speed"),
    ],
)
def test_what_is_not_safe_is_refused_with_the_reason(server, admin, rows, body, reason):
    name = server.put(rows)
    reply = post(admin, name, "set_lsm_write_spec", **{"sharding": BY_ID} | body)
    assert (reply.status_code, reason in reply.json()["error"]) == (400, True), reply.text
    assert server.dataset(name).version == 1


def test_a_branch_has_no_spec_and_its_upserts_are_commits(server, admin):
    name = enabled_table(server)
    server.dataset(name).create_branch("dev")
    assert post(admin, name, "enable_rte", sharding=BY_ID, branch="dev").status_code == 400
    assert post(admin, name, "get_rte_spec", branch="dev").json() == {"rte_spec": None}
    assert post_upsert(admin, name, keyed([50]), branch="dev").json()["num_inserted_rows"] == 1
    assert len(admin.rows(name)) == 10


def test_a_table_without_a_spec_has_nothing_to_flush_or_checkpoint(server, admin):
    name = server.put(keyed([1]))
    for action in ("flush_lsm", "compact_rte", "unset_lsm_write_spec"):
        assert "has no LSM write spec" in post(admin, name, action).json()["error"]
    admin.post("jobs", 400, kind="checkpoint", table=name)
    assert admin.get(f"tables/{name}/lsm") == {"spec": None, "stats": None, "obstacle": None}


def test_stats_follow_rows_from_the_log_to_the_base(server, admin):
    name = enabled_table(server, sharding="unsharded")

    def shard():
        (found,) = post(admin, name, "get_rte_stats", include_sstable_rows=True).json()["rte_stats"]["table_shards"]
        return found

    for ids in ([1, 20], [21]):
        assert post_upsert(admin, name, keyed(ids)).is_success
    filling = shard()
    (memtable,) = filling.pop("memtables")
    assert memtable.pop("bytes") > 0
    assert memtable == {"generation": 1, "rows": 3, "batches": 2, "indexes": []}
    assert filling == {
        "shard_id": next(server.location(name).glob("*mem_wal/*")).name,
        "status": "Active",
        "writer_epoch": 1,
        "manifest_version": 1,
        "current_generation": 1,
        "replay_after_wal_entry_position": 0,
        "wal_entry_position_last_seen": 2,
        "compacting": False,
        "sstables": [],
    }
    for _ in range(2):
        assert post(admin, name, "flush_rte").is_success
    sealed = shard()
    assert [(each["generation"], each["rows"]) for each in sealed["sstables"]] == [(1, 3)]
    assert (sealed["replay_after_wal_entry_position"], sealed["memtables"][0]["rows"]) == (2, 0)
    (bucket,) = post(admin, name, "get_lsm_stats").json()["lsm_stats"]["buckets"]
    assert [sorted(each) for each in bucket["generations"]] == [["bytes", "generation"]]

    with held_write_lock(server, name):
        assert post(admin, name, "compact_rte").status_code == 202
        assert post(admin, name, "compact_lsm").status_code == 429
        admin.post(f"tables/{name}/lsm/compact", 429)
        assert shard()["compacting"]
        assert post_upsert(admin, name, keyed([22])).is_success, "an upsert waits for no commit"
    wait_until(lambda: not shard()["sstables"], 200)
    assert server.dataset(name).count_rows() == 12
    assert admin.get(f"tables/{name}/lsm")["stats"]["fresh_rows"] == 1


def test_each_route_needs_its_action(server, stranger):
    name = enabled_table(server)
    reader, keeper = server.person(grant(name)), server.person(grant(name, "table:Maintain"))
    filtered = server.person(grant(name, **NORTH_ONLY))
    allowed = {
        "get_rte_spec": [reader, keeper, filtered],
        "get_rte_stats": [reader, keeper],
        "flush_rte": [keeper],
        "compact_rte": [keeper],
        "enable_rte": [],
        "disable_rte": [],
    }
    for action, people in allowed.items():
        for person in (stranger, reader, keeper, filtered):
            status = post(person, name, action, sharding=BY_ID).status_code
            assert status in ((200, 202) if person in people else (403,)), action
    assert filtered.get(f"tables/{name}/lsm")["stats"] is None
    stranger.get(f"tables/{name}/lsm", 403)
    reader.post(f"tables/{name}/lsm/flush", 403)
    reader.delete(f"tables/{name}/lsm", 403)
    server.person(grant(name, "table:Alter")).delete(f"tables/{name}/lsm")


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}, "admin"])
def test_only_the_server_can_call_its_writer(server, admin, headers):
    table_id = admin.get(f"tables/{enabled_table(server)}")["id"]
    headers = {"authorization": f"Bearer {admin.key}"} if headers == "admin" else headers
    reply = server.nobody.http.post(f"http://127.0.0.1:{server.port + 2}/tables/{table_id}/seal", headers=headers)
    assert reply.status_code == 401
