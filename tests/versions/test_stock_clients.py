import lance_namespace as spec
import pyarrow as pa
import pytest
from lance.namespace import RestNamespace

from tests.support.data import customers


def test_lancedb_travels_tags_and_restores(server, admin):
    table = admin.connect().open_table(server.put(customers()))
    table.add(customers(2, 50))
    assert [each["version"] for each in table.list_versions()] == [1, 2]
    table.tags.create("first", 2)
    table.tags.update("first", 1)
    assert (table.tags.list()["first"]["version"], table.tags.get_version("first")) == (1, 1)
    with pytest.raises(Exception, match="already exists"):
        table.tags.create("first", 2)
    table.checkout("first")
    assert table.count_rows() == 20
    table.restore()
    assert (table.version, table.count_rows()) == (3, 20)
    table.tags.delete("first")
    assert table.tags.list() == {}


def test_lancedb_compares_and_cherry_picks_a_branch(server, admin):
    name = server.put(customers())
    main = admin.connect().open_table(name)
    stage = main.branches.create("stage")
    stage.add(customers(2, 50))
    stage.add_columns({"next": "id + 1"})
    stage.alter_columns({"path": "code", "data_type": pa.large_string()})
    assert list(main.branches.list()) == ["stage"]
    diff = main.branches.diff("stage")
    assert (diff["rowSummary"]["newOnBranch"], diff["addedColumns"][0]["name"], diff["errors"]) == (2, "next", [])
    assert diff["changedColumns"][0]["name"] == "code"
    assert (main.branches.cherry_pick("stage", dry_run=True)["status"], server.dataset(name).version) == ("ready", 1)
    picked = main.branches.cherry_pick("stage")
    assert (picked["status"], picked["mainVersionAfter"]) == ("cherryPicked", 2)

    stage.delete("id = 1")
    merged = admin.http.post(f"/v1/table/{name}/branches/merge/", json={"from_branch": "stage"}).json()
    assert (merged["status"], server.dataset(name).count_rows()) == ("merged", 21)
    stage.update(where="id = 2", values={"code": "branch"})
    server.dataset(name).delete("id = 2")
    refused = main.branches.cherry_pick("stage")
    assert (refused["status"], refused["diff"]["errors"]) == ("failed", main.branches.diff("stage")["errors"])
    main.branches.delete("stage")


def test_a_spec_client_gets_its_own_dialect_in_pages(server, admin):
    table = {"id": ["lance", "public", name := server.put(customers())]}
    server.put(customers(1, 50), name, mode="append")
    client = RestNamespace(uri=server.url, **{"headers.x-api-key": admin.key})
    for tag in "ab":
        client.create_table_tag(spec.CreateTableTagRequest(**table, tag=tag, version=1))
    first = client.list_table_tags(spec.ListTableTagsRequest(**table, limit=1))
    second = client.list_table_tags(spec.ListTableTagsRequest(**table, page_token=first.page_token))
    assert (list(first.tags), list(second.tags), second.page_token) == (["a"], ["b"], None)
    client.restore_table(spec.RestoreTableRequest(**table, version=1))
    newest = client.list_table_versions(spec.ListTableVersionsRequest(**table, descending=True, limit=2))
    assert [each.version for each in newest.versions] == [3, 2]
    described = admin.http.post(f"/v1/table/lance$public${name}/version/describe", json={"version": 2})
    assert (described.json()["version"]["version"], str(server.root) in described.text) == (2, False)
