import pyarrow as pa

from lancegate.core.arrow.type_names import with_primary_key
from tests.support.jobs import run_job
from tests.support.server import grant, wait_until
from tests.support.upkeep import append
from tests.support.writes import keyed, send


def findings(person, table):
    return {each["kind"]: each for each in person.get(f"tables/{table}/health")["findings"]}


def test_repeats_that_another_program_wrote_are_readable_and_a_finding_until_they_go(server, admin):
    table = server.put(keyed(3))
    run_job(admin, "refresh_indexes", table)  # which stores a count of none
    send(admin, table, "insert", keyed(1, 3))
    assert not findings(admin, table)
    append(server, table, keyed(2))
    assert findings(admin, table)["repeated_keys"]["message"].startswith("2 rows repeat the primary key (id)")
    assert len(admin.rows(table)) == 6
    run_job(admin, "refresh_indexes", table)
    wait_until(
        lambda: "repeated_keys" in str([each for each in admin.get("findings")["results"] if table in each["table"]])
    )
    assert table not in str(server.person(grant(table)).get("findings"))
    send(admin, table, "delete", {"predicate": "id < 2"})
    assert "repeated_keys" not in findings(admin, table)


def test_a_refresh_indexes_the_most_selective_part_of_a_large_tables_key(server, admin):
    rows = pa.table({"tenant": pa.repeat("a", 100_000), "id": pa.arange(0, 100_000)})
    table = server.put(rows.cast(with_primary_key(list(rows.schema), ["tenant", "id"])))
    assert findings(admin, table)["unindexed_rows"]["fix"]["kind"] == "refresh_indexes"
    run_job(admin, "refresh_indexes", table)
    assert [(index.name, index.num_rows_indexed) for index in server.dataset(table).describe_indices()] == [
        ("id_idx", 100_000)
    ]
    assert not findings(admin, table)
    send(admin, table, "insert", rows[5:6], 409)
