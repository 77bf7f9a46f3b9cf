import shutil

import lance
import lancedb
import pytest

from tests.support.data import NORTH_ONLY, customers
from tests.support.server import fresh_name, grant, wait_until


def attach(admin, root, **options):
    return admin.post("catalogs", name=fresh_name("catalog"), impl="dir", root=str(root), **options)["name"]


def listed(admin, catalog):
    return {table["name"].partition(".")[2]: table for table in admin.list_all("tables", catalog=catalog, limit=2)}


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_both_layouts_are_adopted_and_left_as_they_were(admin, tmp_path):
    database = lancedb.connect(tmp_path)
    database.create_table("top", customers(1))
    database.create_namespace(["team"])
    database.create_namespace(["unused"])
    database.create_table("inner", customers(2), namespace_path=["team"])
    for path in ("sales/eu/orders", "public/v1.2", "public/größe 1"):
        lance.write_dataset(customers(3), tmp_path / f"{path}.lance")
    before = contents(tmp_path)
    catalog = attach(admin, tmp_path)
    rows = {name: table["rows"] for name, table in listed(admin, catalog).items()}
    assert rows == {"public.top": 1, "team.inner": 2, "sales.eu.orders": 3, 'public."v1.2"': 3, 'public."größe 1"': 3}
    namespaces = [each["name"].partition(".")[2] for each in admin.list_all("namespaces", catalog=catalog)]
    assert namespaces == ["public", "sales", "sales.eu", "team", "unused"]
    assert len(admin.rows(f'{catalog}.public."v1.2"')) == 3
    admin.delete(f"catalogs/{catalog}")
    assert contents(tmp_path) == before


def test_other_programs_add_change_and_remove_tables(admin, tmp_path):
    catalog = attach(admin, tmp_path)
    lance.write_dataset(customers(1), tmp_path / "a/named.lance")
    lance.write_dataset(customers(1), tmp_path / "b/unnamed.lance")
    table_id = admin.get(f"tables/{catalog}.a.named")["id"]
    wait_until(lambda: "b.unnamed" in listed(admin, catalog))
    lance.write_dataset(customers(1), tmp_path / "a/named.lance", mode="append")
    assert admin.get(f"tables/{catalog}.a.named").items() >= {"id": table_id, "rows": 2, "version": 2}.items()
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "b")
    admin.get(f"tables/{catalog}.a.named", 404)
    wait_until(lambda: not listed(admin, catalog) and len(admin.list_all("namespaces", catalog=catalog)) == 1)


def test_an_unreadable_table_is_shown_as_such_and_spoils_no_listing(admin, tmp_path):
    for name in ("broken", "sound"):
        lance.write_dataset(customers(), tmp_path / f"{name}.lance")
    next(tmp_path.glob("broken.lance/_versions/*.manifest")).write_bytes(b"not a manifest")
    catalog = attach(admin, tmp_path)
    tables = listed(admin, catalog)
    assert (tables["public.sound"]["rows"], tables["public.sound"]["error"]) == (20, None)
    assert "cannot be read" in tables["public.broken"]["error"]
    assert str(tmp_path) not in admin.get(f"tables/{catalog}.public.broken", 422)["error"]


@pytest.mark.parametrize("file_format", ["legacy", "2.0", "2.1", "2.2"])
def test_every_file_format_opens(server, admin, file_format):
    name = server.put(customers(), data_storage_version=file_format, enable_v2_manifest_paths=False)
    assert admin.rows(name, version=1) == customers().to_pylist()
    analyst = server.person(grant(name, **NORTH_ONLY))
    assert [row["id"] for row in analyst.rows(name, filter="CAST(code AS int) < 5")] == [0, 2, 4]


def test_no_link_or_name_leads_out_of_a_root(admin, tmp_path):
    lance.write_dataset(customers(), tmp_path / "outside/secret.lance")
    (root := tmp_path / "root").mkdir()
    (root / "alias.lance").symlink_to(tmp_path / "outside/secret.lance")
    (root / "linked").symlink_to(tmp_path / "outside")
    catalog = attach(admin, root)
    assert listed(admin, catalog) == {}
    for name, status in (("public.alias", 404), ("linked.secret", 404), ('"..".outside.secret', 400)):
        admin.get(f"tables/{catalog}.{name}", status)


@pytest.mark.local
def test_a_folder_that_overlaps_another_catalog_or_the_home_is_refused(server, admin, tmp_path):
    table = server.put(customers())
    (tmp_path / "link").symlink_to(server.root)
    for folder in (server.root, server.location(table), server.folder, server.home / "spool", tmp_path / "link"):
        assert "overlaps" in admin.post("catalogs", 400, name=fresh_name(), root=str(folder))["error"]
        assert "overlaps" in admin.post("catalogs", 400, name=fresh_name(), external_bases=[str(folder)])["error"]
    assert "no folder" in admin.post("catalogs", 400, name=fresh_name(), root=str(tmp_path / "absent"))["error"]


def test_only_catalog_managers_attach_or_see_roots(server, stranger):
    stranger.post("catalogs", 403, name=fresh_name())
    stranger.get("catalogs/lance", 403)
    reader = server.person({"effect": "allow", "actions": ["data:*"], "resources": ["lance.*"]})
    assert [(each["name"], "root" in each) for each in reader.list_all("catalogs")] == [("lance", False)]


def test_a_renamed_catalog_keeps_its_tables_and_every_statement_that_names_it(server, admin, tmp_path):
    for name in ("open", "closed"):
        lance.write_dataset(customers(), tmp_path / f"sales/{name}.lance")
    old, new = attach(admin, tmp_path), fresh_name("catalog")
    reader = server.person(grant(f"{old}.*"), grant(f'"{old}".sales.clo*', effect="deny"))
    table_id = reader.get(f"tables/{old}.sales.open")["id"]
    admin.patch(f"catalogs/{old}", name=new)
    assert [(each["name"], each["id"]) for each in reader.list_all("tables")] == [(f"{new}.sales.open", table_id)]
    reader.get(f"tables/{new}.sales.closed", 403)
    admin.get(f"tables/{old}.sales.open", 404)
    admin.patch("catalogs/lance", 409, name=old)
