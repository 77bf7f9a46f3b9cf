import shutil
from concurrent.futures import ThreadPoolExecutor

import lance
import lance_namespace as spec
import lancedb
import pyarrow as pa
import pytest
from lance.namespace import RestNamespace

from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.server import fresh_name, grant, wait_until
from tests.support.writes import send, stream


@pytest.fixture(scope="module")
def rest(server, admin):
    return RestNamespace(**{"uri": server.url, "headers.x-api-key": admin.key})


@pytest.fixture
def space(admin):
    name = fresh_name("n")
    admin.post("namespaces", name=f"lance.{name}")
    return name


def count(person, table):
    return person.get(f"tables/{table}/count")["count"]


def namespaces(person, catalog="lance"):
    return [each["name"] for each in person.list_all("namespaces", catalog=catalog)]


def test_namespace_modes(admin, rest):
    path = ["lance", fresh_name("n")]

    def create(mode, **properties):
        return rest.create_namespace(spec.CreateNamespaceRequest(id=path, mode=mode, properties=properties)).properties

    with pytest.raises(spec.NamespaceNotFoundError):
        rest.create_namespace(spec.CreateNamespaceRequest(id=[*path, "inner"]))
    assert create("Create", a="1") == create("exist_ok", a="2") == {"a": "1"}
    with pytest.raises(spec.NamespaceAlreadyExistsError):
        create("Create")
    rest.create_table(spec.CreateTableRequest(id=[*path, "t"]), stream(customers()))
    with pytest.raises(spec.NamespaceNotEmptyError):
        rest.drop_namespace(spec.DropNamespaceRequest(id=path))
    assert create("Overwrite", a="3") == {"a": "3"}
    rest.drop_namespace(spec.DropNamespaceRequest(id=path))
    rest.drop_namespace(spec.DropNamespaceRequest(id=path, mode="Skip"))
    with pytest.raises(spec.NamespaceNotFoundError):
        rest.drop_namespace(spec.DropNamespaceRequest(id=path))


def test_a_top_level_namespace_is_a_catalog(admin, rest):
    catalog = fresh_name("c")
    rest.create_namespace(spec.CreateNamespaceRequest(id=[catalog]))
    admin.connect(catalog).create_table("t", customers())
    with pytest.raises(spec.NamespaceNotEmptyError):
        rest.drop_namespace(spec.DropNamespaceRequest(id=[catalog]))
    rest.drop_namespace(spec.DropNamespaceRequest(id=[catalog], behavior="Cascade"))
    admin.get(f"catalogs/{catalog}", 404)
    admin.delete("namespaces/lance.public?cascade=true", 409)


def test_a_cascade_is_decided_table_by_table_before_anything_goes(server, admin, space):
    admin.post("namespaces", name=f"lance.{space}.inner")
    for table in ("open", "inner$payroll"):
        send(admin, f"lance${space}${table}", "create", customers())
    deny = {**grant(f"lance.{space}.inner.payroll", "*"), "effect": "deny"}
    owner = server.person(grant(f"lance.{space}*", "*"), deny)
    assert "payroll" not in owner.delete(f"namespaces/lance.{space}?cascade=true", 403)["error"]
    owner.patch(f"namespaces/lance.{space}", 403, name=f"lance.{space}2")
    assert count(admin, f"lance.{space}.open") == 20
    admin.delete(f"namespaces/lance.{space}?cascade=true")
    assert not (server.root / space).exists()
    assert not [name for name in namespaces(admin) if space in name]


def test_a_renamed_namespace_takes_everything_with_it(server, admin, space):
    admin.post("namespaces", name=f"lance.{space}.inner")
    send(admin, f"lance${space}$inner$t", "create", customers())
    reader = server.person(grant(f"lance.{space}.inner.t", **NORTH_ONLY))
    admin.patch(f"namespaces/lance.{space}", 400, name=f"lance.{space}.inner.deeper")
    admin.patch(f"namespaces/lance.{space}", name=f"lance.{space}2")
    admin.post("catalogs/lance/refresh", 200)
    assert [name for name in namespaces(admin) if space in name] == [f"lance.{space}2", f"lance.{space}2.inner"]
    assert count(reader, f"lance.{space}2.inner.t") == 10


def test_a_dropped_namespace_of_lancedbs_manifest_stays_dropped(admin, tmp_path):
    catalog, db = fresh_name("c"), lancedb.connect(tmp_path)
    db.create_namespace(["old"])
    db.create_table("t", customers(), namespace_path=["old"])
    admin.post("catalogs", name=catalog, root=str(tmp_path))
    admin.delete(f"namespaces/{catalog}.old?cascade=true")
    admin.post(f"catalogs/{catalog}/refresh", 200)
    assert namespaces(admin, catalog) == [f"{catalog}.public"]


@pytest.mark.parametrize("name", ["a b", "é", ".hidden", "__manifest", "a%2Fb", "x" * 201], ids=lambda name: name[:10])
def test_a_name_that_would_not_work_everywhere_is_refused(admin, name):
    send(admin, name, "create", customers(1), 400)
    assert admin.http.post(f"/v1/namespace/lance${name}/create").status_code == 400


def test_odd_but_portable_names_work(admin, space):
    db = admin.connect()
    for name in ("v1.2", "-", "t.lance", "_versions", "UPPER"):
        db.create_table(name, customers(3), namespace_path=[space])
    admin.post("catalogs/lance/refresh", 200)
    listed = db.list_tables([space]).tables
    assert sorted(listed) == ["-", "UPPER", "_versions", "t.lance", "v1.2"]
    assert {db.open_table(name, namespace_path=[space]).count_rows() for name in listed} == {3}
    for name in ("_versions", '"t.lance"'):
        admin.post("namespaces", 400, name=f"lance.{space}.{name}")


def test_a_failed_create_leaves_nothing(server, admin):
    name = fresh_name()
    assert "a.b" in send(admin, name, "create", pa.table({"a.b": [1]}), 400)["error"]
    assert "_rowid" in send(admin, name, "create", pa.table({"_rowid": [1]}), 400)["error"]
    send(admin, name, "create", stream(customers(2000), 100)[:-500] + stream(customers(0))[-8:], 400)
    send(admin, f"lance$absent${name}", "create", customers(), 404)
    assert not list(server.root.rglob(f"{name}*"))
    assert send(admin, name, "create", customers())["location"] == str(server.location(name))


def test_of_simultaneous_creates_one_wins(server, admin):
    name = fresh_name()
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda n: admin.http.post(f"/v1/table/{name}/create", content=stream(customers(n))), range(4)
        )
    assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
    assert server.dataset(name).version == 1


def test_create_takes_properties_and_stable_row_ids(server, rest):
    name, options = fresh_name(), {"new_table_enable_stable_row_ids": "true"}
    request = spec.CreateTableRequest(id=[name], properties={"team": "eng"}, storage_options=options)
    assert rest.create_table(request, stream(customers())).properties == {"team": "eng"}
    assert server.dataset(name).has_stable_row_ids


def test_a_rename_keeps_the_id_carries_exact_statements_and_frees_the_name(server, admin, space):
    old = server.put(customers())
    table_id, new = admin.get(f"tables/{old}")["id"], f"lance.{space}.moved"
    reader = server.person(grant(f'lance."public".{old}', **NORTH_ONLY))
    denied = server.person(grant("lance.*"), {**grant(old), "effect": "deny"})
    admin.connect().rename_table(old, "moved", new_namespace_path=[space])
    assert (admin.get(f"tables/{new}")["id"], count(reader, new)) == (table_id, 10)
    denied.get(f"tables/{new}", 403)
    admin.get(f"tables/{old}", 404)
    send(admin, old, "create", customers(1))
    assert (count(admin, old), count(admin, new)) == (1, 20)
    reader.get(f"tables/{old}", 403)
    assert "already exists" in admin.patch(f"tables/{old}", 409, name=new)["error"]


def test_a_dropped_table_is_gone_and_its_name_starts_afresh(server, admin):
    table = server.put(customers())
    table_id = admin.get(f"tables/{table}")["id"]
    admin.delete(f"tables/{table}")
    admin.delete(f"tables/{table}", 404)
    assert not server.location(table).exists()
    send(admin, table, "create", pa.table({"other": [1]}))
    assert (admin.rows(table), admin.get(f"tables/{table}")["id"] == table_id) == ([{"other": 1}], False)


def test_an_unreadable_table_can_be_dropped(server, admin):
    table = server.put(customers())
    for manifest in server.location(table).glob("_versions/*.manifest"):
        manifest.write_bytes(b"broken")
    admin.get(f"tables/{table}", 422)
    admin.delete(f"tables/{table}")
    assert not server.location(table).exists()


def test_a_clone_stays_readable_whatever_happens_to_its_source(server, admin):
    db, source = admin.connect(), server.put(clips([b"a", b"b" * 100_000]))
    clone, second, deep = fresh_name(), fresh_name(), fresh_name()
    server.put(clips([b"c"], 2), source, mode="append")
    db.clone_table(clone, source, source_version=1)
    db.clone_table(second, str(server.location(clone)))
    admin.post(f"tables/{source}/clones", name=deep, shallow=False)
    db.open_table(source).add(customers(1), mode="overwrite")
    job = admin.http.post("/api/v1/jobs", json={"kind": "vacuum", "table": source, "options": {"retain_last": 1}})
    assert job.is_success or clone in job.text
    if job.is_success:
        wait_until(lambda: admin.get(f"jobs/{job.json()['id']}")["state"] in ("succeeded", "failed"))
    refusal = admin.delete(f"tables/{source}", 409)["error"]
    assert (clone in refusal, second in refusal, deep in refusal) == (True, True, False)
    assert [admin.blob(table, 1).content for table in (clone, second)] == [b"b" * 100_000] * 2
    for table in (second, clone, source):
        admin.delete(f"tables/{table}")
    assert [admin.blob(deep, key).content for key in range(3)] == [b"a", b"b" * 100_000, b"c"]


def test_a_declared_table_is_written_by_the_client_itself(admin, rest, space):
    table = ["lance", space, "direct"]
    lance.write_dataset(customers(), namespace_client=rest, table_id=table)
    assert count(admin, f"lance.{space}.direct") == 20
    declared = ["lance", space, "empty"]
    rest.declare_table(spec.DeclareTableRequest(id=declared))
    admin.post("catalogs/lance/refresh", 200)
    with pytest.raises(spec.TableAlreadyExistsError):
        rest.declare_table(spec.DeclareTableRequest(id=declared))
    rest.drop_table(spec.DropTableRequest(id=declared))
    rest.declare_table(spec.DeclareTableRequest(id=declared))


def test_a_deregistered_table_keeps_its_files_and_can_be_registered_again(server, admin, rest):
    old, new = server.put(customers()), fresh_name()
    location = rest.deregister_table(spec.DeregisterTableRequest(id=[old])).location
    admin.post("catalogs/lance/refresh", 200)
    admin.get(f"tables/{old}", 404)
    assert rest.register_table(spec.RegisterTableRequest(id=[new], location=f"public/{old}.lance")).location == location
    assert count(admin, new) == 20


@pytest.mark.local
def test_register_gives_no_location_a_second_name(server, admin, tmp_path):
    named, outside, table = server.put(customers()), tmp_path / "outside.lance", fresh_name()
    lance.write_dataset(customers(3), outside)
    (tmp_path / "link").symlink_to(server.location(named))
    inside = server.location(named) / "tree" / "dev"
    server.dataset(named).create_branch("dev")
    for location in (server.location(named), inside, tmp_path / "link", server.root, server.home, tmp_path, "../x"):
        send(admin, table, "register", {"location": str(location)}, 400)
    send(admin, table, "register", {"location": outside.as_uri()})
    send(admin, fresh_name(), "register", {"location": str(outside)}, 400)
    admin.post("catalogs", 400, name=fresh_name(), root=str(tmp_path))
    admin.post("catalogs/lance/refresh", 200)
    assert count(admin, table) == 3
    other = shutil.copytree(server.location(named), tmp_path / "other.lance")
    send(admin, table, "register", {"location": str(other)}, 409)
    send(admin, table, "register", {"location": str(other), "mode": "Overwrite"})
    assert (count(admin, table), outside.exists()) == (20, True)


@pytest.mark.local
def test_registering_a_clone_needs_the_right_to_read_its_source(server, admin, tmp_path):
    source, name = server.put(customers()), fresh_name()
    server.dataset(source).shallow_clone(tmp_path / "clone.lance", 1)
    send(server.person(grant(name, "*")), name, "register", {"location": str(tmp_path / "clone.lance")}, 403)
    send(admin, name, "register", {"location": str(tmp_path / "clone.lance")})
    assert name in admin.delete(f"tables/{source}", 409)["error"]


def test_a_read_only_catalog_takes_no_change(admin, tmp_path):
    catalog = fresh_name("c")
    lance.write_dataset(customers(), tmp_path / "t.lance")
    admin.post("catalogs", name=catalog, root=str(tmp_path), read_only=True)
    for route, body in (("insert", customers()), ("create", customers()), ("drop", None), ("declare", {})):
        assert "read-only" in send(admin, f"{catalog}$public$t", route, body, 403)["error"]
    admin.post("namespaces", 403, name=f"{catalog}.more")


def test_a_table_is_declared_at_a_location_with_no_suffix_as_spark_does(server, admin, rest, space):
    def declare(name, folder):
        request = spec.DeclareTableRequest(id=["lance", space, name], location=f"{server.root}/{folder}")
        return rest.declare_table(request).location

    lance.write_dataset(customers(3), declare("orders", f"{space}/orders"))
    assert count(admin, f"lance.{space}.orders") == 3
    admin.post("namespaces", name=f"lance.{space}.empty")
    for folder in (f"{space}/empty", "__tables"):
        with pytest.raises(Exception, match=r"other tables|already exists|overlaps"):
            declare("greedy", folder)

    # A namespace that comes later keeps its tables out of the folder, and a drop spares those of another program.
    declare("early", f"{space}/later")
    admin.post("namespaces", name=f"lance.{space}.later")
    ours = rest.declare_table(spec.DeclareTableRequest(id=["lance", space, "later", "ours"])).location
    assert f"{space}/later/" not in ours
    lance.write_dataset(customers(2), server.root / space / "later" / "theirs.lance")
    rest.drop_table(spec.DropTableRequest(id=["lance", space, "early"]))
    assert count(admin, f"lance.{space}.later.theirs") == 2


@pytest.mark.local
def test_spark_rolls_back_drops_and_names_again_a_table_at_a_location(admin, rest, space, tmp_path):
    """The calls of lance-spark's catalog. It drops by deregistering, and registers a location that holds a table."""
    name, location = ["lance", space, "orders"], f"file:{tmp_path}/orders/"
    for has_failed in (True, False):
        given = rest.declare_table(spec.DeclareTableRequest(id=name, location=location)).location
        if not has_failed:
            lance.write_dataset(customers(3), given)
            assert count(admin, ".".join(name)) == 3
        rest.deregister_table(spec.DeregisterTableRequest(id=name))
    rest.register_table(spec.RegisterTableRequest(id=name, location=location))
    assert rest.describe_table(spec.DescribeTableRequest(id=name)).location == given
    assert count(admin, ".".join(name)) == 3
