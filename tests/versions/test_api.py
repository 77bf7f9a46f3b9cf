import pytest

from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.jobs import run_job
from tests.support.server import grant

EVERYTHING = "data:* table:*"


@pytest.fixture
def table(server):
    """Version 2 of main, and a branch that updates rows 2 and 3, deletes 4 and 5, and adds 50 and 51."""
    name = server.put(customers(10), enable_stable_row_ids=True)
    server.put(customers(10, 10), name, mode="append")
    stage = server.dataset(name).create_branch("stage")
    stage.update({"code": "'new'"}, "id IN (2, 3)")
    stage.update({"email": "'secret-moved'"}, "id = 6")
    stage.delete("id IN (4, 5)")
    stage.insert(customers(2, 50))
    return name


def test_history_is_paged_and_names_operations_authors_and_tags(server, admin, table):
    admin.connect().open_table(table).delete("id = 0")
    admin.post(f"tables/{table}/tags", name="v1", version=1)
    assert admin.post(f"tables/{table}/restore", 200, tag="v1") == {"branch": None, "version": 4}
    versions = admin.list_all(f"tables/{table}/versions", limit=3)
    shown = ("version", "operation", "author", "rows", "row_change", "tags", "branches")
    assert [[each[name] for name in shown] for each in versions] == [
        [4, "restore", "admin", 10, -9, [], []],
        [3, "delete", "admin", 19, -1, [], []],
        [2, "append", None, 20, 10, [], ["stage"]],
        [1, "create", None, 10, 10, ["v1"], []],
    ]
    assert admin.get(f"tables/{table}/versions/4")["source"] == {"branch": None, "version": 1}
    assert admin.get(f"tables/{table}/versions/2", branch="stage")["operation"] == "fork"
    admin.get(f"tables/{table}/versions/9", 404)
    admin.post(f"tables/{table}/restore", 400)
    assert admin.post(f"tables/{table}/restore", 200, branch="stage", version=2) == {"branch": "stage", "version": 7}
    assert server.dataset(table).version == 4


def test_a_tag_moves_only_from_where_the_caller_saw_it(admin, table):
    route = f"tables/{table}/tags/published"
    assert admin.post(f"{route}/publish", 200, version=1, expected=None)["rows"] == 10
    admin.post(f"{route}/publish", 409, version=2, expected=None)
    assert "points at version 1 of main" in admin.patch(route, 409, version=2, expected={"version": 2})["error"]
    failed = admin.post(f"{route}/publish", 409, branch="stage", expected={"version": 1}, checks=["id < 50"])
    assert failed["error"] == "The check “id < 50” failed: 2 rows broke it."
    assert len(admin.rows(table, tag="published")) == 10
    admin.post(f"{route}/publish", 200, branch="stage", expected={"version": 1}, min_rows=20)
    assert admin.get(route).items() >= {"branch": "stage", "version": 6}.items()
    admin.post(f"tables/{table}/restore", 400, tag="published")


def test_a_branch_that_is_needed_stays(admin, table):
    admin.post(f"tables/{table}/tags", name="kept", branch="stage")
    admin.post(f"tables/{table}/branches", name="team/child", branch="stage")
    admin.post(f"tables/{table}/branches", 409, name="stage")
    error = admin.delete(f"tables/{table}/branches/stage", 409)["error"]
    assert error == "The branch 'stage' is needed by the tag 'kept' and the branch 'team/child'."
    assert "made from 'stage'" in admin.post(f"tables/{table}/branches/team/child/publish", 409)["error"]
    for route in ("tags/kept", "branches/team/child", "branches/stage"):
        admin.delete(f"tables/{table}/{route}")
        admin.delete(f"tables/{table}/{route}", 404)


def test_names_cannot_lead_outside_the_table_or_break_its_listings(server, admin, table):
    files = sorted(server.location(table).rglob("*"))
    for name in (
        "../other",
        "/abs",
        "a/../b",
        "a\\b",
        ".",
        "main",
        "é",
        "a b",
        "x.lock",
        "n" * 101,
        "stage/data",
        "a//b",
    ):
        admin.post(f"tables/{table}/branches", 400, name=name)
        admin.post(f"tables/{table}/tags", 400, name=name)
    admin.get(f"tables/{table}/versions", 404, branch="../..")
    admin.get(f"tables/{table}/diff", 404, to_tag="../branches/stage")
    assert sorted(server.location(table).rglob("*")) == files


def test_a_failed_check_is_named_with_its_count(server, admin, table):
    stage = server.dataset(table).checkout_version(("stage", None))
    stage.update({"code": "NULL", "id": "50"}, "id = 51")
    stage.delete("id < 2")
    checks = {"checks": ["id >= 0", "code <> ''"], "unique_key": ["id"], "min_rows": 21, "max_dropped_rows": 1}
    route = f"tables/{table}/branches/stage/publish"
    report = admin.post(route, 200, dry_run=True, **checks)
    assert (report["passed"], [each["rows"] for each in report["checks"]]) == (False, [0, 1, 2, 3, 2])
    assert "“unique (id)” failed: 2 rows broke it" in admin.post(route, 409, **checks)["error"]
    assert "nowhere" in admin.post(route, 400, checks=["nowhere > 1"])["error"]
    admin.post(route, 400, checks=["true) OR (true"])
    assert server.dataset(table).version == 2


@pytest.mark.sample
def test_saved_checks_gate_every_publish_and_a_protected_main_takes_nothing_else(server, admin, table):
    admin.patch(f"tables/{table}/protection", 400, checks=["nowhere > 1"])
    admin.patch(f"tables/{table}/protection", checks=["id < 50"])
    assert admin.patch(f"tables/{table}/protection", protected=True)["checks"] == ["id < 50"]
    main = admin.connect().open_table(table)
    for write in (lambda: main.add(customers(1, 70)), lambda: main.delete("true"), lambda: main.drop_columns(["code"])):
        with pytest.raises(Exception, match="protected"):
            write()
    admin.post(f"tables/{table}/restore", 403, version=1)
    admin.post(f"tables/{table}/branches/stage/publish", 409)
    admin.post(f"tables/{table}/tags/live/publish", 409, branch="stage", expected=None)
    assert main.branches.cherry_pick("stage")["status"] == "failed"
    main.branches.checkout("stage").delete("id >= 50")
    assert admin.post(f"tables/{table}/branches/stage/publish", 200)["version"] == 3
    assert admin.get(f"tables/{table}/versions/3").items() >= {"operation": "publish", "author": "admin"}.items()


def test_a_diff_pages_its_samples_and_can_come_from_a_job(admin, table):
    assert admin.get(f"tables/{table}/diff", to_branch="stage")["rows"] == {"added": 2, "changed": 3, "removed": 2}
    job = run_job(admin, "diff", table, to_branch="stage")
    for source in ({}, {"job": job["id"]}):
        rows = admin.list_all(f"tables/{table}/diff/rows", to_branch="stage", kind="changed", limit=2, **source)
        cells = [(row["before"]["id"], row["changed_columns"]) for row in rows]
        assert cells == [(2, ["code"]), (3, ["code"]), (6, ["email"])]
    admin.get(f"tables/{table}/diff", 400, from_version=1, job=job["id"])
    admin.get(f"tables/{table}/diff", 400, key="nowhere")


def test_a_filtered_and_masked_user_learns_nothing_of_what_is_hidden(server, table):
    user = server.person(grant(table, EVERYTHING, masks={"email": "redact"}, **NORTH_ONLY))
    assert {(each["rows"], each["row_change"]) for each in user.list_all(f"tables/{table}/versions")} == {(None, None)}
    assert user.get(f"tables/{table}/diff", to_branch="stage")["rows"] == {"added": 1, "changed": 1, "removed": 1}
    for kind in ("added", "changed", "removed"):
        (row,) = user.list_all(f"tables/{table}/diff/rows", to_branch="stage", kind=kind)
        assert "secret" not in str(row)
        assert "south" not in str(row)
    user.get(f"tables/{table}/diff", 403, to_branch="stage", key="email")
    assert run_job(user, "diff", table, to_branch="stage")["result"]["changed"] == 1
    assert user.connect().open_table(table).branches.diff("stage")["rowCountBranch"] == 10
    assert user.get(f"tables/{table}/protection")["checks"] is None
    user.patch(f"tables/{table}/protection", 403, protected=False)
    user.post(f"tables/{table}/restore", 403, version=1)
    user.post(f"tables/{table}/branches/stage/publish", 403, dry_run=True)
    user.post(f"tables/{table}/tags/live/publish", 403, expected=None)
    user.delete(f"tables/{table}/branches/stage", 403)
    user.connect().open_table(table).branches.create("mine").delete("id = 0")
    user.delete(f"tables/{table}/branches/mine")


def test_a_masked_blob_is_no_part_of_a_diff(server):
    table = server.put(clips([b"one"]), enable_stable_row_ids=True)
    server.dataset(table).merge_insert("id").when_matched_update_all().execute(clips([b"two"]))
    users = server.person(grant(table)), server.person(grant(table, masks={"media": "null"}))
    assert [user.get(f"tables/{table}/diff", from_version=1)["rows"]["changed"] for user in users] == [1, 0]


def test_strangers_and_readers_are_refused(server, stranger, table):
    for route in ("versions", "versions/1", "tags", "tags/x", "branches", "branches/stage", "diff", "protection"):
        stranger.get(f"tables/{table}/{route}", 403)
    stranger.get(f"tables/{table}/diff/rows", 403, kind="added")
    for user in (stranger, server.person(grant(table))):
        user.post(f"tables/{table}/tags", 403, name="x")
        user.post(f"tables/{table}/branches", 403, name="x")
        user.post(f"tables/{table}/restore", 403, version=1)
        user.post(f"tables/{table}/branches/stage/publish", 403)
        user.delete(f"tables/{table}/branches/stage", 403)
        for route in ("cherry_pick", "merge"):
            assert (
                user.http.post(f"/v1/table/{table}/branches/{route}/", json={"from_branch": "stage"}).status_code == 403
            )
