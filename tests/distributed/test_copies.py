"""INSERT … SELECT and CREATE TABLE AS from a large table."""

import pyarrow as pa
import pytest

from lancegate.core.errors import Forbidden, InvalidInput
from lancegate.core.names import TableRef
from lancegate.records.catalog.models import Table
from lancegate.records.iam.models import Policy
from lancegate.records.jobs.models import Job, Presence
from lancegate.services.automation import jobs
from lancegate.services.sql import statements
from lancegate.services.sql.context import Context
from lancegate.services.sql.messages import Request
from tests.support.data import NORTH_ONLY, clips, customers, noise
from tests.support.server import grant

pytestmark = pytest.mark.local


@pytest.fixture
def big(lab):
    lab.put(customers(600), "big")
    lab.dataset("big").delete("id % 7 = 3")
    lab.dataset("big").create_scalar_index("id", "BTREE")


def rows_of(lab, table):
    lab.dataset(table).validate()
    return lab.dataset(table).to_table().sort_by("id")


def ids_of(lab, table):
    return rows_of(lab, table)["id"].to_pylist()


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE {} AS SELECT * FROM big",
        "CREATE TABLE {} WITH (stable_row_ids = true) AS SELECT id, upper(email) AS loud FROM big b WHERE b.id > $low",
        "CREATE TABLE {} (id int PRIMARY KEY, x text) AS SELECT id, code FROM big WHERE length(code) % 2 = 1",
        "CREATE TABLE {} AS WITH c AS (SELECT id FROM big VERSION AS OF 1) SELECT unnest([id, -id]) id FROM c",
        "CREATE TABLE IF NOT EXISTS {} AS SELECT 1 AS id FROM big",
        "CREATE TABLE {} AS SELECT * FROM big WHERE id < 0",
    ],
)
def test_a_split_create_makes_the_same_table_in_one_commit(lab, big, statement):
    low = {"parameters": {"low": pa.array([150])}}
    job = lab.sql(statement.format("split"), **low)
    status, _ = lab.unsplit(lambda: lab.send(statement.format("whole"), **low))
    assert lab.partitions(job) == 3
    assert job.result == status.to_pylist()[0] | {"name": "lance.public.split", "version": 1}
    split, whole = lab.dataset("split"), lab.dataset("whole")
    assert rows_of(lab, "split") == rows_of(lab, "whole")
    assert (split.lance_schema, split.has_stable_row_ids) == (whole.lance_schema, whole.has_stable_row_ids)
    assert len(set(split.to_table([], with_row_id=True)["_rowid"].to_pylist())) == split.count_rows()
    assert split.read_transaction(1).transaction_properties["lancegate.user"] == "admin"


@pytest.mark.parametrize("stable", [False, True])
def test_blobs_are_copied_by_create_insert_and_replace(lab, stable):
    blobs = [noise(70_000, n) if n % 97 == 0 else b"clip %d" % n for n in range(600)]
    lab.put(clips(blobs), "big", enable_stable_row_ids=stable)
    lab.dataset("big").delete("id = 1")
    for version, (statement, expected) in enumerate(
        [
            (f"CREATE TABLE t WITH (stable_row_ids = {stable}) AS SELECT * FROM big WHERE id < 300", range(300)),
            ("INSERT INTO t SELECT * FROM big WHERE id >= 300", range(600)),
            (
                "CREATE OR REPLACE TABLE t AS SELECT media, id FROM big WHERE id % 97 < 2",
                [n for n in range(600) if n % 97 < 2],
            ),
        ],
        1,
    ):
        assert lab.partitions(lab.sql(statement)) == 3
        copy = lab.dataset("t")
        ids = copy.to_table(["id"])["id"].to_pylist()
        assert (copy.version, ids_of(lab, "t")) == (version, [n for n in expected if n != 1])
        assert [file.read() for file in copy.take_blobs("media", indices=range(len(ids)))] == [blobs[n] for n in ids]


def test_a_split_insert_computes_the_targets_columns_and_a_split_create_declares_none(lab, big):
    lab.send("CREATE TABLE t (id BIGINT, doubled GENERATED ALWAYS AS (id * 2))")
    assert lab.partitions(lab.sql("INSERT INTO t SELECT id FROM big")) == 3
    assert lab.dataset("t").count_rows("doubled = id * 2") == lab.dataset("big").count_rows()
    assert lab.partitions(lab.sql("CREATE TABLE copy AS SELECT doubled FROM t")) == 3
    assert not lab.dataset("copy").schema.field("doubled").metadata


def test_every_partition_reads_the_version_that_the_copy_began_with(lab, big):
    before = ids_of(lab, "big")
    lab.when_done(1, lambda job: lab.dataset("big").delete("id >= 500"))
    job = lab.sql("INSERT INTO big (id, tenant) SELECT id + 1000, tenant FROM big")
    assert (lab.partitions(job), job.result["rows_affected"]) == (3, len(before))
    assert ids_of(lab, "big") == [n for n in before if n < 500] + [n + 1000 for n in before]


def test_a_staged_insert_goes_to_the_branch(lab, big):
    lab.put(customers()[:0], "t")
    lab.send("SET lance.wap.branch = 'staged'", session="s")
    job = lab.sql("INSERT INTO t SELECT * FROM big", session="s")
    assert (lab.partitions(job), job.result["branch"], ids_of(lab, "t")) == (3, "staged", [])
    assert lab.dataset("t").checkout_version(("staged", None)).to_table().sort_by("id") == rows_of(lab, "big")


def test_what_needs_all_the_rows_runs_whole_and_the_log_says_why(lab, big):
    for query, reason in {
        "SELECT count(*) AS id FROM big": "an aggregate",
        "SELECT DISTINCT tenant AS id FROM big": "DISTINCT",
        "SELECT id FROM big ORDER BY id DESC LIMIT 3": "LIMIT",
        "SELECT row_number() OVER (ORDER BY id) AS id FROM big": "a window function",
        "SELECT a.id FROM big a JOIN big b ON a.id = b.id + 300": "a join",
        "WITH c AS (SELECT id FROM big) SELECT id FROM c WHERE id > (SELECT avg(id) FROM c)": "a subquery",
        "WITH c AS (SELECT id FROM big) SELECT id FROM c WHERE id + 300 IN (SELECT id FROM c)": "a subquery",
        "WITH c AS (SELECT id FROM big) SELECT value AS id FROM generate_series(1, 3)": "exactly one table",
        "SELECT id FROM big WHERE current_timestamp > '2000-01-01'": "the clock",
    }.items():
        job = lab.sql(f"CREATE OR REPLACE TABLE t AS {query}")
        assert lab.partitions(job) == 0
        assert reason in lab.log(job)
        assert ids_of(lab, "t") == sorted(lab.send(query)[0]["id"].to_pylist())


def test_a_small_source_or_no_worker_means_no_job(lab, big):
    lab.put(customers(99), "small", max_rows_per_file=10)
    assert lab.send("CREATE TABLE a AS SELECT * FROM small")[0]["rows_affected"].to_pylist() == [99]
    Presence.objects.all().delete()
    statements.execute(Context(Request(lab.admin, "CREATE TABLE b AS SELECT * FROM big"), lambda: None))
    assert rows_of(lab, "b") == rows_of(lab, "big")
    assert not Job.objects.exists()


def test_the_modes_of_create_hold(lab, big):
    lab.put(customers(5), "t")
    assert "already exists" in lab.sql("CREATE TABLE t AS SELECT * FROM big").error
    assert lab.sql("CREATE TABLE IF NOT EXISTS t AS SELECT * FROM big").result["rows_affected"] == 0
    assert "no namespace" in lab.sql("CREATE TABLE nowhere.t AS SELECT * FROM big").error
    maker = lab.person(grant("big"), grant("t", "table:Create"))
    assert lab.sql("CREATE OR REPLACE TABLE t AS SELECT * FROM big", maker).error_kind == "Forbidden"
    assert lab.dataset("t").version == 1


def test_partitions_read_under_the_filter_and_masks_and_tell_no_counts(lab, big):
    ada = lab.person(grant("big", **NORTH_ONLY, masks={"email": "redact"}), grant("t", "table:Create data:SelectTable"))
    job = lab.sql("CREATE TABLE t AS SELECT * FROM big WHERE CAST(code AS int) >= 0", ada)  # it fails on hidden rows
    copied = rows_of(lab, "t")
    assert lab.partitions(job) == 3
    assert set(copied["email"].to_pylist()) == {"***"}
    assert copied["id"].to_pylist() == [n for n in ids_of(lab, "big") if n % 2 == 0]
    assert jobs.get(ada, job.id).partitions is None
    assert not jobs.list_partitions(ada, job.id)
    assert "3 partitions" not in lab.log(job)
    assert jobs.get(lab.admin, job.id).partitions.succeeded == 3


@pytest.mark.parametrize("statement", ["INSERT INTO t", "CREATE TABLE u AS"])
def test_one_row_outside_the_targets_filter_fails_the_whole_copy(lab, big, statement):
    lab.put(customers()[:0], "t")
    files, writes = lab.files("t"), "data:InsertTable data:SelectTable table:Create"
    ada = lab.person(grant("big"), grant("t", writes, **NORTH_ONLY), grant("u", writes, **NORTH_ONLY))
    job = lab.sql(f"{statement} SELECT * FROM big WHERE tenant = 'north' OR id = 599", ada)
    assert (job.error_kind, lab.files("t"), lab.folder("u").exists()) == ("Forbidden", files, False)
    assert not Table.objects.filter(full_name="lance.public.u").exists()
    assert lab.partitions(lab.sql(f"{statement} SELECT * FROM big WHERE tenant = 'north'", ada)) == 3


def test_a_hidden_rows_key_cannot_be_taken(lab, big):
    lab.send("CREATE TABLE t (id bigint PRIMARY KEY, tenant text)")
    lab.send("INSERT INTO t VALUES (2, 'south')")
    ada = lab.person(grant("big"), grant("t", "data:InsertTable data:SelectTable", **NORTH_ONLY))
    job = lab.sql("INSERT INTO t SELECT id, 'north' FROM big", ada)
    assert (job.error_kind, ids_of(lab, "t")) == ("Forbidden", [2])
    assert "primary keys" in lab.log(job)


@pytest.mark.parametrize("done", [1, 2])
@pytest.mark.parametrize(
    ("rights", "kind"),
    [
        ([grant("t", "data:InsertTable")], "Forbidden"),
        ([grant("big")], "Forbidden"),
        ([grant("big", masks={"email": "redact"}), grant("t", "data:InsertTable")], "Conflict"),
    ],
)
def test_rights_are_checked_again_by_each_partition_and_before_the_commit(lab, big, rights, kind, done):
    lab.put(customers()[:0], "t")
    files, ada = lab.files("t"), lab.person(grant("big"), grant("t", "data:InsertTable"))

    def change(job):
        if done == 2:
            lab.help(job)[1]()  # the last one
        policy = Policy.objects.get(name=ada.user)
        policy.statements = rights
        policy.save()

    lab.when_done(done, change)
    assert (lab.sql("INSERT INTO t SELECT * FROM big", ada).error_kind, lab.files("t")) == (kind, files)


def test_a_change_of_the_targets_columns_fails_the_copy(lab, big):
    lab.put(customers()[:0], "t")
    lab.when_done(1, lambda job: lab.put(customers(1).select(["code", "email", "tenant", "id"]), "t", mode="overwrite"))
    job = lab.sql("INSERT INTO t (id, email) SELECT id, email FROM big")
    assert "columns of lance.public.t changed" in job.error
    assert ids_of(lab, "t") == [0]


def test_the_targets_maintainer_sees_neither_the_statement_nor_its_error(lab, big):
    lab.put(customers()[:0], "t")
    job = lab.sql("INSERT INTO t (id) SELECT CAST(email AS int) FROM big")
    assert "secret" in jobs.get(lab.admin, job.id).error
    seen = jobs.get(lab.person(grant("t", "table:Maintain data:SelectTable")), job.id)
    assert (seen.state, seen.options, seen.error, seen.partitions) == ("failed", None, None, None)


def test_a_stranger_queues_nothing_and_nobody_posts_such_a_job(lab, big):
    with pytest.raises(Forbidden):
        lab.send("CREATE TABLE t AS SELECT * FROM big", lab.person(grant("t", "table:Create")))
    with pytest.raises(InvalidInput, match="queued by a SQL statement"):
        jobs.submit(lab.admin, "insert", TableRef.parse("big"), {"sql": "DROP TABLE big"})
    assert not Job.objects.exists()
