from datetime import datetime, timedelta
from itertools import pairwise

import lance
import pytest

from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import ended, run_job, submit_job
from tests.support.server import Server, fresh_name, grant, remove_tree, wait_until
from tests.support.upkeep import append, files_in, fragmented, fragments_of, versions_of

PAUSE = timedelta(seconds=0.3)
NO_HISTORY = {"vacuum": True, "older_than_days": 0, "grace_minutes": 0, "old_versions": 1}


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    settings = {"HEALTH_SECONDS": 0.3, "AUTOPILOT_PAUSE_SECONDS": PAUSE.total_seconds(), "DEFAULT_TOKENIZER": "icu"}
    with Server(tmp_path_factory.mktemp("eager"), **settings) as running:
        yield running


def findings_of(person, table):
    found = person.get("findings")["results"]
    return {finding["kind"]: finding for finding in found if finding["table"] == f"lance.public.{table}"}


def test_each_finding_names_the_job_that_ends_it(server, admin):
    table = fragmented(server)
    server.dataset(table).create_scalar_index("id", "BTREE")
    append(server, table, customers(30, 100)).delete("id % 5 = 0")
    admin.patch(f"tables/{table}/autopilot", **NO_HISTORY)
    health = admin.get(f"tables/{table}/health")
    assert (health["rows"], health["deleted_rows"], health["unindexed_rows"]) == (104, 26, {"id_idx": 24})
    assert [step["fragments"] for step in health["fragment_sizes"][:3]] == [20, 1, 0]
    assert {finding["kind"]: finding["fix"]["kind"] for finding in health["findings"]} == {
        "small_fragments": "optimize",
        "deleted_rows": "optimize",
        "unindexed_rows": "refresh_indexes",
        "old_versions": "vacuum",
    }
    for finding in health["findings"]:
        run_job(admin, finding["fix"]["kind"], table, **finding["fix"]["options"])
    assert admin.get(f"tables/{table}/health")["findings"] == []


def test_health_is_for_maintainers_whom_nothing_restricts(server, admin, stranger):
    table, both = fragmented(server), "data:SelectTable table:Maintain"
    run_job(admin, "refresh_indexes", table)
    assert list(wait_until(lambda: findings_of(admin, table))) == ["small_fragments"]
    assert findings_of(server.person(grant(table, "table:Maintain")), table)
    limited = [grant(table), grant(table, both, **NORTH_ONLY), grant(table, both, masks={"email": "null"})]
    for person in (stranger, *map(server.person, limited)):
        assert findings_of(person, table) == {}
        for route in (f"tables/{table}/health", f"tables/{table}/autopilot", "catalogs/lance/autopilot"):
            person.get(route, 403)
        person.patch("catalogs/lance/autopilot", 403, enabled=True)


def test_a_failure_is_a_finding_until_the_same_work_succeeds(server, admin):
    table = server.put(customers().slice(0, 0))
    ended(admin, submit_job(admin, "index", table, column="id"))
    finding = findings_of(admin, table)["failed_jobs"]
    assert "nothing to index" in finding["message"]
    append(server, table, customers())
    run_job(admin, finding["fix"]["kind"], table, **finding["fix"]["options"])
    assert findings_of(admin, table) == {}


def test_bad_settings_are_refused_and_change_nothing(server, admin):
    route = f"tables/{server.put(customers())}/autopilot"
    for change in ({"retain_last": 0}, {"older_than_days": -1}, {"enable": True}, {"deleted_percent": 101}):
        assert next(iter(change)) in admin.patch(route, 400, **change)["error"]
    assert (admin.get(route)["source"], admin.get(route)["enabled"]) == ("default", False)


def test_autopilot_shrinks_a_table_of_small_upserts_and_leaves_the_others(eager):
    admin, ignored, table = eager.admin, fragmented(eager), eager.put(customers())
    dataset = eager.dataset(table)
    dataset.create_scalar_index("tenant", "BITMAP")
    for number in range(60):
        dataset.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(customers(1, number))
    size = sum(files_in(eager.location(table)).values())
    wait_until(lambda: findings_of(admin, table) and findings_of(admin, ignored))
    assert admin.get("jobs", user="system", table=table)["results"] == []

    admin.patch(f"tables/{table}/autopilot", enabled=True, **NO_HISTORY)
    wait_until(lambda: not findings_of(admin, table) and not admin.get(f"tables/{table}/health")["findings"], 200)
    dataset = eager.dataset(table)
    assert (fragments_of(dataset) <= 2, len(versions_of(dataset))) == (True, 1)
    assert dataset.to_table().sort_by("id") == customers(60)
    assert sum(files_in(eager.location(table)).values()) < size / 5
    assert {job["kind"] for job in admin.get("jobs", user="system")["results"]} == {
        "optimize",
        "refresh_indexes",
        "vacuum",
    }
    assert admin.get("audit", user="system", table=f"lance.public.{table}")["results"]
    assert eager.dataset(ignored).version == 1


def test_by_default_a_table_that_is_written_here_is_kept_up_and_loses_no_history(eager):
    admin, attached, table = eager.admin, fragmented(eager), eager.put(customers(1000))
    eager.dataset(table).create_scalar_index("id", "BTREE")
    (large,) = eager.dataset(table).get_fragments()[0].data_files()
    lance.write_dataset(customers(200, 1000), eager.location(table), mode="append", max_rows_per_file=5)
    assert not admin.get(f"tables/{table}/autopilot")["enabled"]
    admin.post(f"tables/{table}/rows", rows=customers(1, 1200).to_pylist())
    assert admin.get(f"tables/{table}/autopilot")["enabled"]
    wait_until(lambda: not admin.get(f"tables/{table}/health")["findings"], 200)
    dataset = eager.dataset(table)
    assert (fragments_of(dataset), versions_of(dataset)[0]) == (2, 1)
    assert dataset.get_fragments()[0].data_files() == [large]
    assert dataset.to_table().sort_by("id") == customers(1201)
    assert eager.dataset(attached).version == 1


def test_autopilot_is_on_for_a_new_table_and_not_for_its_shallow_clone(admin):
    table, clone = fresh_name(), fresh_name()
    admin.connect().create_table(table, customers())
    admin.post(f"tables/{table}/clones", name=clone)
    assert [admin.get(f"tables/{name}/autopilot")["enabled"] for name in (table, clone)] == [True, False]


def test_a_table_whose_files_vanish_is_a_finding_until_they_return(server, admin, stranger):
    table = server.put(customers())
    admin.get(f"tables/{table}")
    remove_tree(server.location(table))
    admin.post("catalogs/lance/refresh", 200)
    assert list(findings_of(admin, table)) == ["missing_files"]
    assert f"lance.public.{table} are missing" in server.log.read_text()
    assert findings_of(stranger, table) == {}
    server.put(customers(), table)
    admin.post("catalogs/lance/refresh", 200)
    assert findings_of(admin, table) == {}


def test_failing_compactions_back_off_are_shown_and_do_not_stop_vacuums(eager):
    def failed():
        return admin.get("jobs", table=table, state="failed")["results"]

    admin, table = eager.admin, fragmented(eager)
    next(iter(files_in(eager.location(table) / "data"))).write_bytes(b"damaged")
    append(eager, table, customers(5, 100))
    admin.patch(f"tables/{table}/autopilot", enabled=True, **NO_HISTORY)
    wait_until(lambda: len(failed()) >= 3 and versions_of(eager.dataset(table)) == [2], 200)
    admin.patch(f"tables/{table}/autopilot", enabled=False)
    for count, (earlier, later) in enumerate(pairwise(reversed(failed())), 1):
        pause = datetime.fromisoformat(later["created_at"]) - datetime.fromisoformat(earlier["finished_at"])
        assert pause >= PAUSE * 2**count
    assert "times in a row" in findings_of(admin, table)["failed_jobs"]["message"]
    assert admin.get(f"tables/{table}/health")["autopilot_steps"][0]["failures"] >= 3


def test_a_catalogs_autopilot_holds_for_tables_with_no_settings_of_their_own(eager):
    admin, follower, exempt = eager.admin, fragmented(eager), fragmented(eager)
    admin.patch(f"tables/{exempt}/autopilot", enabled=False)
    admin.patch("catalogs/lance/autopilot", enabled=True, target_rows_per_fragment=50)
    try:
        wait_until(lambda: fragments_of(eager.dataset(follower)) == 2, 200)
        assert eager.dataset(exempt).version == 1
        admin.delete(f"tables/{exempt}/autopilot")
        wait_until(lambda: fragments_of(eager.dataset(exempt)) == 2, 200)
        assert versions_of(eager.dataset(follower))[0] == 1
    finally:
        admin.patch("catalogs/lance/autopilot", enabled=False)


def test_a_setting_gives_the_default_tokenizer(eager):
    table = eager.put(customers())
    run_job(eager.admin, "index", table, column="email", type="inverted")
    assert eager.admin.get(f"tables/{table}/indexes/email_idx")["details"]["base_tokenizer"] == "icu"
