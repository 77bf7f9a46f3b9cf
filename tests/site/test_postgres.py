from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.jobs import run_job
from tests.support.postgres import postgres
from tests.support.server import Person, Server, grant, wait_until


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Two servers with homes of their own, which share a database, a secret key and a folder of tables."""
    with postgres() as url:
        shared = {"DATABASE_URL": url, "SECRET_KEY": "a key that both servers have, for this test"}
        with Server(tmp_path_factory.mktemp("one"), **shared) as one:
            other = Server(tmp_path_factory.mktemp("other"), **shared)
            other.root, other.admin = one.root, Person(other, "admin", one.admin.key)
            with other:
                yield one, other


def test_a_revocation_on_one_server_soon_holds_on_the_other(servers):
    one, other = servers
    table = one.put(clips([b"north", b"south"]))
    reader = one.person(grant(table, **NORTH_ONLY))
    elsewhere = Person(other, reader.name, reader.key)
    assert [elsewhere.blob(table, key).status_code for key in (0, 1)] == [200, 404]
    one.admin.delete(f"policies/{reader.name}")
    wait_until(lambda: elsewhere.blob(table, 0).status_code == 403)
    assert {record["outcome"] for record in one.admin.list_all("audit", user=reader.name)} == {"allowed", "denied"}


def test_writers_on_both_servers_take_turns_and_double_nothing(servers):
    name = servers[0].put(customers(1))
    tables = [each.admin.connect().open_table(name) for each in servers]

    def upsert(number):
        merge = tables[number % 2].merge_insert("id").when_matched_update_all().when_not_matched_insert_all()
        merge.execute(customers(1, first=1 + number // 4))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(upsert, range(24)))
    run_job(servers[1].admin, "optimize", name)
    assert sorted(row["id"] for row in servers[0].admin.rows(name)) == list(range(7))
