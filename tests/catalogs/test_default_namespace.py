import lance
import pytest

from tests.support import sql
from tests.support.data import clips, customers
from tests.support.server import grant


@pytest.mark.local
def test_every_way_in_finds_a_bare_name_in_the_catalogs_default_namespace(server, admin, attach, tmp_path):
    lance.write_dataset(clips([b"main"]), tmp_path / "t.lance")
    lance.write_dataset(clips([b"public", b"more"]), tmp_path / "public" / "t.lance")
    name = attach({"default-namespace": "main"}, root=str(tmp_path))["name"]
    admin.connect(name).create_table("made", customers(2))
    assert (tmp_path / "made.lance").is_dir()
    listed = [each["name"] for each in admin.list_all("tables", catalog=name)]
    assert listed == [f"{name}.main.made", f"{name}.main.t", f"{name}.public.t"]

    reader = server.person(grant(f"{name}.main.*"))
    database = reader.connect(name)
    assert database.list_tables().tables == ["made", "t"]
    assert database.open_table("t").fetch_blob_files("media", [0])[0].read() == b"main"
    assert database.execute_query("SELECT count(*) FROM t").read_all()[0].to_pylist() == [1]
    assert sql.values(reader, "SELECT count(*) FROM t", catalog=name) == [1]
    assert reader.http.get(f"/v1/table/{name}$public$t/blob/media/0/bytes").status_code == 403
    assert admin.http.get(f"/v1/table/{name}$public$t/blob/media/0/bytes").content == b"public"
