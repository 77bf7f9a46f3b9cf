import pytest

from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import run_job
from tests.support.server import grant, wait_until
from tests.support.upkeep import append, files_in


def manifest(folder, version):
    return folder / "_versions" / f"{2**64 - 1 - version}.manifest"


def torn(server):
    table = server.put(customers())
    append(server, table, customers(5, 20))
    manifest(server.location(table), 2).write_bytes(b"")
    return table


def test_a_repaired_table_opens_at_its_last_whole_version_and_takes_writes(server, admin):
    table = torn(server)
    admin.get(f"tables/{table}", 422)
    before = files_in(server.location(table))
    planned = run_job(admin, "repair", table, dry_run=True)["result"]
    assert files_in(server.location(table)) == before
    done = run_job(admin, "repair", table)["result"]
    assert (done["version"], done["rows"], done["left_out"]) == (1, 20, planned["left_out"])
    assert [each["version"] for each in done["left_out"]] == [2]
    assert manifest(server.location(table) / done["set_aside_in"], 2).read_bytes() == b""
    admin.post(f"tables/{table}/rows", rows=customers(1, 99).to_pylist())
    assert [row["id"] for row in admin.rows(table)] == [*range(20), 99]


def test_a_repair_is_for_maintainers_whom_nothing_restricts(server, admin, stranger):
    table, both = torn(server), "data:SelectTable table:Maintain"
    limited = [grant(table), grant(table, both, **NORTH_ONLY), grant(table, both, masks={"email": "null"})]
    for person in (stranger, *map(server.person, limited)):
        person.post("jobs", 403, kind="repair", table=table, options={})
    admin.post("jobs", 404, kind="repair", table="absent", options={})
    admin.post("jobs", 400, kind="repair", table=table, options={"branch": "wip"})


def test_the_console_shows_what_a_repair_leaves_out_first(server, admin):
    table, client = torn(server), session(server).http
    assert "Version 2 of main" in client.get(f"/tables/{table}/repair").text
    assert submit(client, f"/tables/{table}/repair").status_code == 302
    wait_until(lambda: admin.http.get(f"/api/v1/tables/{table}").is_success, 200)
    assert "nothing to repair" in client.get(f"/tables/{table}/repair").text


@pytest.mark.local
def test_the_console_says_when_nothing_can_be_repaired(server):
    manifest(server.location(table := torn(server)), 1).write_bytes(b"")
    page = session(server).http.get(f"/tables/lance.public.{table}/repair")
    assert page.status_code == 200
    assert "Restore it from a backup" in page.text


def test_a_data_file_that_is_cut_short_is_a_finding_that_offers_a_repair(server, admin):
    table = server.put(customers())
    (file,) = append(server, table, customers(5, 20)).get_fragments()[1].data_files()
    (server.location(table) / "data" / file.path).write_bytes(b"")
    (finding,) = admin.get(f"tables/{table}/health")["findings"]
    assert (finding["kind"], finding["fix"]) == ("unreadable", {"kind": "repair", "options": {}})
