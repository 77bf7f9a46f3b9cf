import lance
import lance_namespace as spec
import pyarrow as pa
import pytest
from lance.namespace import RestNamespace

from tests.support.data import clips, customers
from tests.support.server import fresh_name
from tests.support.writes import keyed, send


def test_the_stock_client_changes_columns_metadata_and_the_primary_key(server, admin):
    name = server.put(customers(3).append_column("m", pa.array([{"x": 1, "y z": 2}] * 3)))
    table = admin.connect().open_table(name)
    table.add_columns([pa.field("note", pa.string()), lance.blob_field("media")])
    table.add_columns({"unit price": "CAST(id AS double) * 1.5"})
    table.alter_columns({"path": "id", "data_type": pa.int32()}, {"path": "m.x", "rename": "w"})
    table.alter_columns({"path": "id", "nullable": False})
    table.set_unenforced_primary_key("id")
    table.update_field_metadata({"path": "id", "metadata": {"a": "1", "b": "2"}})
    table.update_field_metadata({"path": "id", "metadata": {"c": "3"}, "replace": True})
    table.drop_columns(["email", "m.`y z`"])
    described = admin.get(f"tables/{name}")
    types = {column["name"]: column["type"] for column in described["columns"]}
    assert types == {
        "id": "int32",
        "tenant": "string",
        "code": "string",
        "m": "struct",
        "m.w": "int64",
        "note": "string",
        "media": "blob",
        "unit price": "float64",
    }
    assert (described["primary_key"], described["version"]) == (["id"], 9)
    assert [key for key in described["columns"][0]["metadata"] if len(key) == 1] == ["c"]


def test_the_namespace_client_replaces_schema_metadata(server, admin):
    name = server.put(customers(1).replace_schema_metadata({"old": "1"}))
    rest = RestNamespace(**{"uri": server.url, "headers.x-api-key": admin.key})
    metadata = {"branch": "not one", "id": "x"}
    reply = rest.update_table_schema_metadata(spec.UpdateTableSchemaMetadataRequest(id=[name], metadata=metadata))
    assert reply.metadata == server.dataset(name).schema_metadata == metadata


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("add_columns", {"new_columns": [{"name": "code", "expression": "1"}]}, "already"),
        ("add_columns", {"new_columns": [{"name": "a.b", "expression": "1"}]}, "a.b"),
        ("add_columns", {"new_columns": [{"name": "n", "expression": "CAST(code AS int)"}]}, "cast"),
        ("add_columns", {"new_columns": [{"name": "n", "expression": "absent"}]}, "absent"),
        ("add_columns", {"new_columns": []}, "at least one"),
        ("alter_columns", {"alterations": [{"path": "absent", "rename": "x"}]}, "absent"),
        ("alter_columns", {"alterations": [{"path": "code", "rename": "email"}]}, "email"),
        ("alter_columns", {"alterations": [{"path": "code", "rename": "_rowid"}]}, "reserves"),
        ("alter_columns", {"alterations": [{"path": "code", "data_type": {"type": "int32"}}]}, "cast"),
        ("alter_columns", {"alterations": [{"path": "code"}]}, "new name"),
        ("drop_columns", {"columns": ["code", "absent"]}, "absent"),
        ("drop_columns", {"columns": ["id", "tenant", "email", "code"]}, "all columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_schema_change_names_its_cause_and_commits_nothing(server, admin, route, body, named):
    table = server.put(keyed(4))
    assert named.lower() in send(admin, table, route, body, 400)["error"].lower()
    assert server.dataset(table).version == 1


def test_a_blob_column_can_be_renamed_and_dropped_but_not_cast_or_computed_from(server, admin):
    table = server.put(clips([b"bytes"]))
    admin.patch(f"tables/{table}/columns/media", 400, type="binary")
    admin.patch(f"tables/{table}/columns/media.uri", 400, name="other")
    admin.post(f"tables/{table}/columns", 400, name="copy", expression="media")
    admin.patch(f"tables/{table}/columns/media", name="video")
    assert admin.blob(table, 0, column="video").content == b"bytes"
    admin.delete(f"tables/{table}/columns/video")


TYPES = {
    "int64": 9007199254740993,
    "float32": "NaN",
    "string": "it's <b>",
    "bool": True,
    "date32[day]": "2031-02-03",
    "time64[us]": "01:02:03.000004",
    "duration[ms]": "5 ms",
    "timestamp[ns, tz=UTC]": "2031-02-03T04:05:06.000000007+00:00",
    "decimal128(9, 2)": "1.25",
    "binary": "AP8=",
    "json": '{"a":1}',
    "uuid": "00000000-0000-0000-0000-000000000001",
    "list<string>": ["a", None],
    "vector<float32, 2>": [0.1, 2.0],
}


def test_the_api_writes_every_type_as_it_reads_it(admin):
    table = fresh_name()
    types = {f"c{number}": kind for number, kind in enumerate(TYPES)}
    row = dict(zip(types, TYPES.values(), strict=True))
    columns = [{"name": name, "type": kind} for name, kind in {"id": "int32", **types}.items()]
    admin.post("tables", name=table, columns=columns, primary_key=["id"])
    described = admin.get(f"tables/{table}")
    assert ([each["type"] for each in described["columns"][1:]], described["primary_key"]) == (list(TYPES), ["id"])
    assert admin.post(f"tables/{table}/rows", rows=[{"id": 1, **row}, {"id": 2}, {"id": 3}])["inserted"] == 3
    assert (
        admin.patch(f"tables/{table}/rows", filter="id = 2", values=row, expressions={"id": "id + 2"})["updated"] == 1
    )
    everything = admin.rows(table, sort="id", column=["id", *types])
    assert everything == [{"id": 1, **row}, {"id": 3, **dict.fromkeys(row)}, {"id": 4, **row}]
    assert admin.delete(f"tables/{table}/rows?filter=c0 = 9007199254740993", 200)["deleted"] == 2


def test_the_api_refuses_what_does_not_fit(server, admin, stranger):
    table = server.put(clips([b"x"]))
    for row in (
        {"id": 1.5},
        {"id": "x"},
        {"id": True},
        {"tenant": 1},
        {"media": "!"},
        {"media": {"kind": 1}},
        {"x": 1},
    ):
        assert repr(next(iter(row))) in admin.post(f"tables/{table}/rows", 400, rows=[row])["error"]
    admin.delete(f"tables/{table}/rows", 400)
    admin.post("tables", 400, name=fresh_name(), columns=[{"name": "a", "type": "varchar"}])
    admin.post("tables", 400, name=fresh_name(), columns=[{"name": "a", "type": "int8"}], primary_key=["b"])
    stranger.post(f"tables/{table}/rows", 403, rows=[{"id": 1}])
    stranger.patch(f"tables/{table}/rows", 403, filter="true", values={"id": 1})
    stranger.delete(f"tables/{table}/rows?filter=true", 403)
    assert server.dataset(table).version == 1
    admin.patch(f"tables/{table}/rows", filter="id = 0", values={"media": "bmV3"})
    assert admin.blob(table, 0).content == b"new"


def test_a_cast_that_would_cut_a_value_short_is_refused(server, admin):
    times = {name: pa.array([value], pa.timestamp("ms")) for name, value in (("whole", 2000), ("part", 2700))}
    table = admin.connect().open_table(server.put(pa.table(times)))
    with pytest.raises(Exception, match="cannot be represented"):
        table.alter_columns({"path": "part", "data_type": pa.timestamp("s")})
    table.alter_columns({"path": "whole", "data_type": pa.timestamp("s")})
    assert server.dataset(table.name).to_table() == pa.table(times | {"whole": pa.array([2], pa.timestamp("s"))})
