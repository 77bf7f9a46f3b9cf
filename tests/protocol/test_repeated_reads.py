"""A caller's handle serves their next query too. Nothing may show that but the time."""

import pyarrow as pa

from tests.support.clients import post
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import grant


def query(person, table, **body):
    """The rows, or the status of a refusal. It asks twice, so that the next call meets a handle that has been kept."""
    replies = [post(person, table, "query", **body) for _ in range(2)]
    first, second = (pa.ipc.open_file(r.content).read_all() if r.is_success else r.status_code for r in replies)
    assert first == second
    return first


def test_a_repeated_query_sees_each_commit_and_each_change_of_rights_at_once(server, admin):
    table = server.put(customers())
    person, stranger = server.person(grant(table)), server.person()
    assert query(person, table) == query(admin, table) == customers()
    assert query(stranger, table) == 403

    server.dataset(table).delete("id < 2")
    assert query(person, table)["id"] == customers()["id"][2:]
    assert query(person, table, version=1) == customers()

    admin.patch(f"policies/{person.name}", statements=[grant(table, **NORTH_ONLY, masks={"email": "null"})])
    rows = query(person, table)
    assert (set(rows["tenant"].to_pylist()), set(rows["email"].to_pylist())) == ({"north"}, {None})
    assert query(person.scoped("data:SelectTable", "another"), table) == 403

    admin.delete(f"policies/{person.name}")
    assert query(person, table) == 403
    admin.delete(f"users/{person.name}/keys/{person.key_id}")
    assert query(person, table) == 401


def test_each_repeated_query_is_audited_with_its_own_result(server, admin):
    table = server.put(customers())
    person = server.person(grant(table))
    for where in ("id = 1", "no = 1", "id = 2"):
        query(person, table, filter=where)
    records = admin.list_all("audit", user=person.name)
    assert [(each["result"], each["count"]) for each in records] == [("failed", 2), ("served", 4)]
