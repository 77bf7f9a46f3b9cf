import lance
import lance_namespace as spec
import lancedb
import pyarrow as pa
import pytest

from tests.support.clients import indexed_articles, post, rest_client
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import fresh_name, grant

NAMES = ["A", "a", "a-b", "a.b", "a_b", "b", "c.1", "z"]


@pytest.fixture(scope="module")
def catalog(server, admin, tmp_path_factory):
    root, name = tmp_path_factory.mktemp("listed"), fresh_name("c")
    for path in [*NAMES, "größe x", "sales/t", "sales/eu/t", "sales.old/t"]:
        lance.write_dataset(customers(1), root / f"{path}.lance")
    admin.post("catalogs", name=name, impl="dir", root=str(root))
    return name


def paged(person, route, key, limit, headers=None, **query):
    names, query = [], query | {"limit": limit}
    while True:
        page = person.http.get(route, params=query, headers=headers).json()
        assert len(page[key]) <= limit
        names += page[key]
        if "page_token" not in page:
            return names
        query["page_token"] = page["page_token"]


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_paging_loses_and_repeats_nothing_under_any_policy(server, admin, stranger, catalog, limit):
    denied = {"effect": "deny", "actions": ["*"], "resources": [f'{catalog}.public."a.b"', f"{catalog}.public.b"]}
    some = server.person(grant(f"{catalog}.public.*"), denied)
    route, header = f"/v1/namespace/{catalog}/table/list", {"x-lancedb-database": catalog}
    assert paged(admin, route, "tables", limit) == sorted([*NAMES, "größe x"])
    assert paged(some, "/v1/table/", "tables", limit, header) == [name for name in NAMES if name not in ("a.b", "b")]
    assert paged(stranger, route, "tables", limit) == []
    assert paged(admin, f"/v1/namespace/{catalog}/list", "namespaces", limit) == ["public", "sales", "sales.old"]
    assert paged(some, "/v1/namespace/$/list", "namespaces", limit) == [catalog]
    everything = paged(admin, "/v1/table", "tables", limit, header, delimiter=":")
    assert everything[-3:] == ["sales:eu:t", "sales:t", "sales.old:t"]
    assert len(set(everything)) == len(everything) == len(NAMES) + 4


def test_lancedb_sees_public_as_the_root_and_no_name_that_it_would_refuse(admin, catalog):
    db = admin.connect(catalog)
    assert list(db.list_tables().tables) == NAMES
    assert list(db.list_namespaces().namespaces) == ["sales", "sales.old"]
    assert list(db.list_tables(["sales", "eu"]).tables) == ["t"]
    assert (db.namespace_exists(["sales"]), db.namespace_exists(["nothing"])) == (True, False)
    assert (db.table_exists(["a.b"]), db.table_exists(["nothing"])) == (True, False)


def test_the_path_of_a_database_uri_is_a_namespace(admin, catalog):
    db = admin.connect(f"{catalog}/sales/eu")
    assert list(db.list_tables().tables) == ["t"]
    assert db.open_table("t").count_rows() == 1


def test_a_stranger_cannot_tell_what_exists(stranger, catalog):
    for route in (f"namespace/{catalog}$%s", f"table/{catalog}$%s$t"):
        for action in ("describe", "exists"):
            replies = [stranger.http.post(f"/v1/{route % name}/{action}") for name in ("sales", "nothing")]
            assert [reply.status_code for reply in replies] == [403, 403]


def test_every_form_of_an_id_names_the_same_table(server, admin):
    name = server.put(customers(7))
    java = {"x-lancedb-database": "lance"}
    forms = [
        (f"lance%24public%24{name}/count_rows", None),
        (f"lance.public.{name}/count_rows?delimiter=.", None),
        (f"lance${name}/count_rows", None),
        (f"{name}/count_rows", None),
        (f"{name}/count_rows", java),
        (f"public${name}/count_rows/", java),
    ]
    assert [admin.http.post(f"/v1/table/{path}", headers=headers).json() for path, headers in forms] == [7] * 6


@pytest.mark.parametrize("table", ["$", "a$$b", "lance$..$t", "lance$%2E%2E%2Fx$t", "a%00b", "%ff", "a/b", "x" * 2000])
def test_an_id_that_can_name_nothing_is_refused(admin, table):
    reply = admin.http.post(f"/v1/table/{table}/describe/")
    assert (reply.status_code, reply.json()["code"]) == (400, 13)


def test_an_id_with_the_delimiter_inside_a_part_is_refused(admin):
    with pytest.raises(spec.InvalidInputError, match="No part may hold"):
        rest_client(admin).describe_table(spec.DescribeTableRequest(id=["lance", "a$b"]))


def test_stats_match_embedded_lancedb_and_count_only_the_callers_rows(server, admin):
    name = indexed_articles(server)
    server.dataset(name).delete("id IN (1, 3)")
    embedded = lancedb.connect(server.root / "public").open_table(name).stats()
    assert admin.connect().open_table(name).stats() == embedded
    filtered = server.person(grant(name, **NORTH_ONLY))
    stats = filtered.connect().open_table(name).stats()
    assert (stats["num_rows"], stats["total_bytes"], stats["num_deleted_rows"]) == (160, 0, 0)
    assert stats["fragment_stats"]["num_fragments"] == stats["fragment_stats"]["lengths"]["max"] == 0
    assert "stats" not in post(filtered, name, "describe", load_detailed_metadata=True).json()
    assert post(admin, name, "describe", load_detailed_metadata=True).json()["stats"]["num_deleted_rows"] == 2


def test_only_an_unrestricted_holder_of_direct_storage_learns_the_location(server):
    name, both = server.put(customers()), "data:SelectTable storage:Direct"
    rules = [grant(name, both), grant(name), grant(name, both, **NORTH_ONLY), grant(name, both, masks={"id": "null"})]
    replies = [post(server.person(rule), name, "describe", vend_credentials=True) for rule in rules]
    assert replies[0].json()["location"] == str(server.location(name))
    assert [".lance" in reply.text for reply in replies] == [True, False, False, False]


def test_a_writer_who_cannot_read_can_open_a_table_unless_reading_is_denied(server):
    name = server.put(customers())
    writer = server.person(grant(name, "data:InsertTable"))
    assert writer.connect().open_table(name).schema == customers().schema
    assert post(writer, name, "count_rows").status_code == 403
    denied = server.person(grant(name, "data:*"), grant(name) | {"effect": "deny"})
    assert post(denied, name, "describe").status_code == 403


def test_a_declared_table_is_described_and_listed_at_once(admin):
    client, space = rest_client(admin), ["lance", fresh_name("n")]
    client.create_namespace(spec.CreateNamespaceRequest(id=space, properties={"owner": "me"}))
    assert client.describe_namespace(spec.DescribeNamespaceRequest(id=space)).properties == {"owner": "me"}
    location = client.declare_table(spec.DeclareTableRequest(id=[*space, "t"])).location
    described = client.describe_table(spec.DescribeTableRequest(id=[*space, "t"], check_declared=True))
    assert (described.location, described.is_only_declared) == (location, True)
    assert client.list_tables(spec.ListTablesRequest(id=space)).tables == ["t"]
    assert list(admin.connect().list_tables(space[1:]).tables) == []
    lance.write_dataset(pa.table({"id": [1]}), location)
    assert list(admin.connect().list_tables(space[1:]).tables) == ["t"]
