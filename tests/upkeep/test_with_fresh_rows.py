"""Upkeep of a table whose newest rows are in its MemWAL."""

import pyarrow as pa

from tests.support.jobs import run_job

KEY = pa.field("id", pa.int64(), nullable=False, metadata={"lance-schema:unenforced-primary-key": "true"})


def keyed(ids, note="old"):
    return pa.table([ids, [note] * len(ids)], schema=pa.schema([KEY, ("note", pa.string())]))


def upsert(person, table, rows):
    merge = person.connect().open_table(table).merge_insert("id")
    merge.when_matched_update_all().when_not_matched_insert_all().execute(rows)


def test_upkeep_loses_no_fresh_row(server, admin):
    table = server.put(keyed(range(10)))
    admin.post(f"tables/{table}/lsm", sharding="unsharded")
    upsert(admin, table, keyed(range(5, 15), "new"))
    assert run_job(admin, "index", table, column="id")["result"]["rows_indexed"] == 15
    upsert(admin, table, keyed([0], "newest"))
    for kind, options in (("optimize", {}), ("refresh_indexes", {}), ("vacuum", {"retain_last": 1})):
        run_job(admin, kind, table, **options)
    notes = {row["id"]: row["note"] for row in admin.rows(table)}
    assert notes == {0: "newest"} | {n: "old" if n < 5 else "new" for n in range(1, 15)}
    assert [index["name"] for index in admin.get(f"tables/{table}/indexes")["results"]] == ["id_idx"]


def test_an_index_that_the_write_spec_names_stays(server, admin):
    table = server.put(keyed(range(10)))
    run_job(admin, "index", table, column="id")
    admin.post(f"tables/{table}/lsm", sharding="unsharded", maintained_indexes=["id_idx"])
    assert "write spec" in admin.delete(f"tables/{table}/indexes/id_idx", 409)["error"]
    admin.post("jobs", 409, kind="index", table=table, options={"column": "id", "type": "bitmap"})
