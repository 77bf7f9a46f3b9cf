import datetime as dt

import lance_namespace as spec
import pytest
from lancedb.index import FTS, BTree, IvfFlat

from tests.support.clients import articles, indexed_articles, post, rest_client
from tests.support.data import NORTH_ONLY
from tests.support.server import grant

WAIT = dt.timedelta(seconds=200)


def test_waiting_for_a_replaced_index_waits_for_the_new_one(server, admin):
    table = admin.connect().open_table(indexed_articles(server))
    server.dataset(table.name).optimize.optimize_indices()
    table.create_index("vector", config=IvfFlat(distance_type="cosine", num_partitions=2), wait_timeout=WAIT)
    stats = table.index_stats("vector_idx")
    assert (stats.distance_type, stats.num_indexed_rows, stats.num_unindexed_rows) == ("cosine", 320, 0)


@pytest.mark.sample
def test_an_index_is_built_by_a_job_that_the_client_can_follow(server, admin, stranger):
    db, name = admin.connect(), server.put(articles(50))
    table = db.open_table(name)
    job = table.create_index_async("body", config=FTS(), name="a b%c")
    job.wait(timeout=WAIT)
    assert [(index.name, index.index_type) for index in table.list_indices()] == [("a b%c", "FTS")]
    assert [listed.job_id for listed in db.list_jobs(table=name, state="succeeded")] == [job.job_id()]
    assert list(db.list_jobs(table=name, state="failed")) == list(stranger.connect().list_jobs()) == []
    assert (db.cancel_job(job.job_id()), db.cancel_job("nothing")) == (True, False)
    assert db.resume_job(job.job_id()) == "not_paused"
    events = db.open_job(job.job_id()).events()
    assert events.num_rows > 0
    assert db.open_job(job.job_id()).events(filter="message = 'nothing'").num_rows == 0
    table.prewarm_index("a b%c")
    table.drop_index("a b%c")
    assert (list(table.list_indices()), table.index_stats("a b%c")) == ([], None)


def test_a_spec_client_finds_its_index_built(server, admin):
    client, table = rest_client(admin), ["lance", "public", server.put(articles(50))]
    client.create_table_scalar_index(spec.CreateTableIndexRequest(id=table, column="id", index_type="BTREE"))
    (index,) = client.list_table_indices(spec.ListTableIndicesRequest(id=table)).indexes
    assert (index.index_name, index.columns, index.status) == ("id_idx", ["id"], "done")
    stats = client.describe_table_index_stats(spec.DescribeTableIndexStatsRequest(id=table, index_name="id_idx"))
    assert stats.num_indexed_rows == 50
    with pytest.raises(spec.TableIndexNotFoundError):
        client.drop_table_index(spec.DropTableIndexRequest(id=table, index_name="nothing"))


def test_an_index_that_cannot_be_built_is_refused_at_once(server, admin):
    table = admin.connect().open_table(indexed_articles(server))
    with pytest.raises(Exception, match="already"):
        table.create_index("body", config=FTS(), replace=False)
    reply = post(admin, table.name, "create_index", column="nothing", index_type="BTREE")
    assert (reply.status_code, reply.json()["code"]) == (400, 12)


def test_a_restricted_reader_sees_no_counts_and_no_index_on_a_masked_column(server):
    name = indexed_articles(server)
    table = server.person(grant(name, **NORTH_ONLY, masks={"email": "redact"})).connect().open_table(name)
    assert [index.name for index in table.list_indices()] == ["body_idx", "vector_idx"]
    stats = table.index_stats("body_idx")
    assert (stats.num_indexed_rows, stats.num_unindexed_rows) == (0, 0)
    with pytest.raises(Exception, match="table:Maintain"):
        table.create_index("id", config=BTree())


def test_an_index_type_that_lancedb_does_not_know_spoils_no_listing(server, admin):
    name = server.put(articles(50))
    server.dataset(name).create_scalar_index("id", "ZONEMAP")
    assert [index.index_type for index in admin.connect().open_table(name).list_indices()] == ["Unknown"]
    assert post(admin, name, "index/list").json()["indexes"][0]["index_type"] == "ZONEMAP"
