"""Upkeep of a table whose newest rows are in its MemWAL."""

from tests.support.jobs import run_job
from tests.support.lsm import enabled_table, keyed, notes, post_upsert


def test_upkeep_loses_no_fresh_row(server, admin):
    table = enabled_table(server)
    assert post_upsert(admin, table, keyed(range(5, 15), "new")).is_success
    assert run_job(admin, "index", table, column="id")["result"]["rows_indexed"] == 15
    assert post_upsert(admin, table, keyed([0], "newest")).is_success
    for kind, options in (("optimize", {}), ("refresh_indexes", {}), ("vacuum", {"retain_last": 1})):
        run_job(admin, kind, table, **options)
    assert notes(admin.rows(table)) == {0: "newest"} | {n: "old" if n < 5 else "new" for n in range(1, 15)}
    assert [index["name"] for index in admin.get(f"tables/{table}/indexes")["results"]] == ["id_idx"]


def test_an_index_that_the_write_spec_names_stays(server, admin):
    table = server.put(keyed(range(10)))
    run_job(admin, "index", table, column="id")
    admin.post(f"tables/{table}/lsm", sharding="unsharded", maintained_indexes=["id_idx"])
    assert "write spec" in admin.delete(f"tables/{table}/indexes/id_idx", 409)["error"]
    admin.post("jobs", 409, kind="index", table=table, options={"column": "id", "type": "bitmap"})
