"""Fresh rows through every way in, under row filters and masks, and among ordinary changes."""

import pyarrow as pa
import pytest

from tests.support.clients import post, rows_of
from tests.support.console import session
from tests.support.data import NORTH_ONLY
from tests.support.jobs import run_job
from tests.support.lsm import enabled_table, keyed, notes, post_upsert, upsert
from tests.support.server import fresh_name, grant

WRITING = "data:SelectTable data:InsertTable data:UpdateTable"
OLD = dict.fromkeys(range(10), "old")
FRESH = OLD | {2: "fresh", 20: "fresh"}


@pytest.fixture
def name(server, admin):
    """Ids 0 to 9 in the base, and fresh rows for 2 and 20."""
    name = enabled_table(server)
    assert post_upsert(admin, name, keyed([2, 20], "fresh")).json()["num_rows"] == 2
    return name


@pytest.fixture
def table(admin, name):
    return admin.connect().open_table(name)


def everything(table):
    return notes(table.search().limit(999).to_arrow())


def photo(person, name, key):
    return person.blob(name, key, column="photo")


@pytest.mark.sample
def test_every_way_in_sees_an_upsert_at_once(server, admin, name, table):
    version = server.dataset(name).version
    assert everything(table) == notes(admin.rows(name, limit=4)) == FRESH
    assert (table.count_rows(), table.count_rows("note = 'old'"), admin.get(f"tables/{name}")["rows"]) == (11, 9, 11)
    assert notes(table.search([19, 1]).limit(2).to_arrow()) == {20: "fresh", 9: "old"}
    for note in ("again", "and again"):
        assert photo(admin, name, 2).status_code == photo(admin, name, 2).status_code == 200
        upsert(table, keyed([2], note))
        assert photo(admin, name, 2).content == f"{note} 2".encode()
    (row,) = table.search().where("id = 20").with_row_id(True).to_list()
    assert notes(table.take_row_ids([row["_rowid"]]).to_arrow()) == {20: "fresh"}
    console = session(server).http
    assert f"/{row['_rowid']}" in (page := console.get(f"/tables/{name}").text)
    assert "and again" in page
    assert "version=" not in page.partition("<tbody")[2]
    assert server.dataset(name).version == version


def test_sql_sees_fresh_rows(admin, name):
    reply = admin.post("sql", 200, sql=f"SELECT count(*) AS found FROM {name} WHERE note = 'fresh'")
    assert reply["results"] == [{"found": 2}]
    assert notes(admin.post("sql", 200, sql=f"SELECT id, note FROM {name}")["results"]) == FRESH


def test_a_pinned_read_and_use_rte_false_see_the_base_only(server, admin, name):
    assert notes(admin.rows(name, version=server.dataset(name).version)) == OLD
    for flag in ("use_lsm", "use_rte"):
        assert notes(rows_of(post(admin, name, "query", k=99, vector=[], **{flag: False}))) == OLD


def test_a_text_search_and_a_take_by_offset_drain_first(server, admin, name, table):
    server.dataset(name).create_scalar_index("note", "INVERTED")
    assert notes(table.search("fresh", query_type="fts").to_arrow()) == {2: "fresh", 20: "fresh"}
    assert 2 not in notes(table.search("old", query_type="fts").limit(99).to_arrow())
    upsert(table, keyed([21], "newer"))
    assert notes(table.take_offsets([11]).to_arrow()) == {21: "newer"}
    assert "system" in {record["user"] for record in admin.list_all("audit", table=f"lance.public.{name}")}


def test_a_fresh_row_that_leaves_a_filter_hides_its_older_version(server, admin, name):
    north = server.person(grant(name, masks={"note": "redact"}, **NORTH_ONLY))
    assert photo(north, name, 4).status_code == 200
    assert post_upsert(admin, name, keyed([4], tenant="south")).is_success
    assert post_upsert(admin, name, keyed([5], tenant="north")).is_success
    theirs = north.connect().open_table(name)
    assert everything(theirs) == dict.fromkeys([0, 2, 5, 6, 8, 20], "***")
    assert (theirs.count_rows(), theirs.count_rows("id % 2 = 0"), theirs.count_rows("id = 4")) == (6, 5, 0)
    assert notes(theirs.search([4, 1]).where("id + 0 > 0").limit(1).to_arrow()) == {5: "***"}
    assert (photo(north, name, 4).status_code, photo(north, name, 5).status_code) == (404, 200)


@pytest.mark.sample
def test_a_filtered_upsert_is_checked_against_base_and_fresh_rows(server, admin, name, table):
    north = server.person(grant(name, WRITING, **NORTH_ONLY))
    assert post_upsert(admin, name, keyed([4, 30], "taken", "south")).is_success
    assert post_upsert(admin, name, keyed([5], "given", "north")).is_success
    before = everything(table)
    for ids, tenant in ([0, 1], "north"), ([0, 4], "north"), ([0, 30], "north"), ([0, 40], "south"):
        assert post_upsert(north, name, keyed(ids, "refused", tenant)).status_code == 403
    assert everything(table) == before
    assert post_upsert(north, name, keyed([0, 5, 40], "theirs", "north")).json()["version"] == 0
    assert everything(table) == before | dict.fromkeys([0, 5, 40], "theirs")


def test_a_masked_column_can_be_inserted_but_not_updated(server, stranger, name):
    masked = server.person(grant(name, WRITING, masks={"note": "redact"}))
    assert [post_upsert(masked, name, keyed([key])).status_code for key in (1, 20, 21, 21)] == [403, 403, 200, 403]
    assert post_upsert(stranger, name, keyed([22])).status_code == 403


def test_a_bad_upsert_writes_nothing(admin, name, table):
    no_key = keyed([30, 31]).set_column(0, "id", pa.array([30, None]))
    wrong_type = keyed([30]).set_column(2, "note", pa.array([[1]]))
    for rows in (no_key, wrong_type, keyed([30]).append_column("extra", pa.array([1]))):
        assert post_upsert(admin, name, rows).status_code == 400
    assert post_upsert(admin, name, keyed([])).json()["num_rows"] == 0
    assert everything(table) == FRESH


def test_other_merges_are_ordinary_commits_after_a_drain(server, admin, name, table):
    partial = keyed([20], "partial").select(["id", "note"])
    assert "every column" in post_upsert(admin, name, partial, use_rte="true").text
    assert post_upsert(admin, name, partial).json()["num_updated_rows"] == 1
    upsert(table, keyed([21], "fresh"))
    assert table.merge_insert("id").when_not_matched_insert_all().execute(keyed([21, 22])).num_inserted_rows == 1
    upsert(table, keyed([23], "fresh"))
    assert post_upsert(admin, name, keyed([23], "direct"), use_lsm="false").json()["num_updated_rows"] == 1
    assert notes(server.dataset(name).to_table()) == FRESH | {20: "partial", 21: "fresh", 22: "old", 23: "direct"}


def test_a_deleted_or_updated_row_does_not_come_back(admin, name, table):
    table.delete("id = 20")
    upsert(table, keyed([3], "fresh"))
    table.update(where="id = 3", values={"note": "edited"})
    run_job(admin, "checkpoint", name)
    assert everything(table) == OLD | {2: "fresh", 3: "edited"}


def test_upserts_go_on_across_schema_changes(table):
    table.alter_columns({"path": "tenant", "rename": "owner"})
    upsert(table, keyed([21], "renamed").rename_columns({"tenant": "owner"}))
    table.drop_columns(["owner"])
    upsert(table, keyed([22], "dropped").drop_columns("tenant"))
    table.add_columns(pa.field("stars", pa.int8()))
    assert upsert(table, keyed([23], "added").drop_columns("tenant").append_column("stars", [[5]])).version == 0
    assert everything(table) == FRESH | {21: "renamed", 22: "dropped", 23: "added"}
    assert table.count_rows("stars = 5") == 1


def test_a_tag_and_a_branch_hold_the_fresh_rows(admin, name, table):
    assert post(admin, name, "branches/create", name="dev").is_success
    assert notes(admin.rows(name, branch="dev")) == FRESH
    upsert(table, keyed([21], "fresh"))
    admin.post(f"tables/{name}/tags", name="now")
    assert notes(admin.rows(name, tag="now")) == FRESH | {21: "fresh"}


@pytest.mark.parametrize("version", [1, 2], ids=["before the spec", "with the spec"])
def test_a_restore_brings_no_fresh_row_back_and_keeps_the_spec(server, admin, name, table, version):
    table.restore(version)
    assert everything(table) == OLD
    assert notes(server.dataset(name).checkout_version(3).to_table()) == FRESH, "history has what was replaced"
    assert upsert(table, keyed([21], "after")).version == 0
    run_job(admin, "checkpoint", name)
    assert notes(server.dataset(name).to_table()) == OLD | {21: "after"}


def test_a_restore_does_not_bring_back_a_spec_that_was_removed(name, table):
    table.disable_rte()
    table.restore(3)
    assert (table.get_rte_spec(), everything(table)) == (None, FRESH)


def test_an_overwrite_replaces_fresh_rows_too(table):
    table.add(keyed([70], "only"), mode="overwrite")
    assert upsert(table, keyed([71], "after")).version == 0
    assert everything(table) == {70: "only", 71: "after"}


def test_a_protected_main_refuses_upserts_and_a_publish_does_not_overrun_fresh_rows(server, admin, name, table):
    admin.post(f"tables/{name}/branches", name="dev")
    assert post_upsert(admin, name, keyed([30], "staged"), branch="dev").is_success
    upsert(table, keyed([21], "fresh"))
    admin.post(f"tables/{name}/branches/dev/publish", 200)
    admin.post(f"tables/{name}/branches", name="again")
    assert post_upsert(admin, name, keyed([2], "staged"), branch="again").is_success
    admin.post(f"tables/{name}/branches/again/publish", 200)
    assert upsert(table, keyed([22], "fresh")).version == 0
    assert everything(table) == FRESH | {2: "staged", 21: "fresh", 22: "fresh", 30: "staged"}
    admin.patch(f"tables/{name}/protection", protected=True)
    assert not post_upsert(admin, name, keyed([23])).is_success
    run_job(admin, "checkpoint", name)
    assert server.dataset(name).count_rows() == 14


def test_a_clone_starts_with_the_fresh_rows_and_goes_its_own_way(server, admin, name, table):
    copy = admin.connect().clone_table(fresh_name(), str(server.location(name)))
    upsert(copy, keyed([2, 20], "copied"))
    run_job(admin, "checkpoint", copy.name)
    assert (everything(table), everything(copy)) == (FRESH, FRESH | {2: "copied", 20: "copied"})


@pytest.mark.sample
def test_fresh_rows_outlive_a_rename_an_optimize_and_a_vacuum(server, admin, name):
    run_job(admin, "index", name, column="id", type="btree")
    run_job(admin, "optimize", name)
    run_job(admin, "vacuum", name, retain_last=1)
    database, renamed = admin.connect(), fresh_name()
    database.rename_table(name, renamed)
    table = database.open_table(renamed)
    upsert(table, keyed([21], "fresh"))
    assert everything(table) == FRESH | {21: "fresh"}
    assert [index.name for index in table.list_indices()] == ["id_idx"]
    assert not post(admin, renamed, "index/__lance_mem_wal/drop").is_success
    table.drop_index("id_idx")
    upsert(table, keyed([22], "fresh"))
    database.drop_table(renamed)
    assert not server.location(name).exists()
