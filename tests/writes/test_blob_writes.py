import lance
import pyarrow as pa
import pytest

from tests.support.data import clips, customers, noise
from tests.support.server import fresh_name, grant
from tests.support.writes import blobs, data_files, send, upsert

EVERY_KIND = [b"inline", None, b"", noise(100_000), noise(5 * 2**20 + 1)]


def cells(*values, first=0):
    """Rows whose blob column is a plain struct, as a client with no Lance of its own would send."""
    return pa.table({"id": range(first, first + len(values)), "media": pa.array(values)})


@pytest.fixture(scope="module")
def library(admin, tmp_path_factory):
    """A catalog, and the folder that its external blobs may come from."""
    name, base = fresh_name("c"), tmp_path_factory.mktemp("base")
    (base / "one file").write_bytes(b"0123456789")
    admin.post("catalogs", name=name, external_bases=[str(base)])
    return name, base


@pytest.mark.sample
def test_blobs_of_every_size_go_in_by_value(server, admin):
    name = fresh_name()
    table = admin.connect().create_table(name, clips(EVERY_KIND))
    table.add(clips(EVERY_KIND, 5))
    send(admin, name, "insert", cells(b"as plain bytes", first=10))
    upsert(admin, name, clips([b"replaced", b"new"], 10))
    assert list(dict(sorted(blobs(server.dataset(name)).items())).values()) == [*EVERY_KIND * 2, b"replaced", b"new"]


@pytest.mark.local
def test_changing_a_scalar_neither_reads_nor_copies_the_blobs(server, admin):
    table = server.put(clips(EVERY_KIND))
    before = data_files(server, table)
    hidden = {path: path.with_suffix(".away") for path in before if path.suffix == ".blob"}
    assert hidden
    for path, away in hidden.items():
        path.rename(away)
    send(admin, table, "update", {"updates": [["tenant", "'west'"]], "predicate": "media IS NOT NULL"})
    upsert(admin, table, pa.table({"id": [4, 5], "tenant": ["east", "east"]}))
    for path, away in hidden.items():
        away.rename(path)
    assert sum(path.stat().st_size for path in data_files(server, table) - before) < 20_000
    assert blobs(server.dataset(table)) == dict(enumerate([*EVERY_KIND, None]))
    assert [row["tenant"] for row in admin.rows(table, sort="id")] == ["west", "south", "west", "west", "east", "east"]


def test_changing_one_blob_keeps_the_rows_other_blobs(server, admin):
    rows = clips(EVERY_KIND).append_column(lance.blob_field("cover"), lance.blob_array([b"old"] * 5))
    table = server.put(rows)
    upsert(admin, table, pa.table({"id": [0, 1, 3], "cover": [b"new"] * 3}))
    send(admin, table, "update", {"updates": [["cover", "NULL"]], "predicate": "id IN (2, 4)"})
    assert blobs(server.dataset(table)) == dict(enumerate(EVERY_KIND))
    assert blobs(server.dataset(table), "cover") == {0: b"new", 1: b"new", 2: None, 3: b"new", 4: None}


def test_a_legacy_blob_column_takes_writes(server, admin):
    schema = pa.schema(
        [("id", pa.int64()), pa.field("media", pa.large_binary(), metadata={"lance-encoding:blob": "true"})]
    )
    schema = schema.append(pa.field("n", pa.int64()))
    table = server.put(pa.table([[0], [b"first"], [0]], schema=schema), data_storage_version="2.1")
    send(admin, table, "insert", cells(b"second", first=1))
    send(admin, table, "update", {"updates": [["n", "5"]]})
    upsert(admin, table, cells(b"third", first=1))
    assert blobs(server.dataset(table)) == {0: b"first", 1: b"third"}
    assert server.dataset(table).count_rows("n = 5") == 2


def test_a_reference_under_an_allowed_base_is_stored_and_not_copied(admin, library):
    catalog, base = library
    name, uri = fresh_name(), (base / "one file").as_uri()
    table, full = f"{catalog}$public${name}", f"{catalog}.public.{name}"
    send(admin, table, "create", clips([uri]))
    send(admin, table, "insert", cells({"uri": uri, "position": 2, "size": 3}, first=1))
    upsert(admin, table, cells({"uri": str(base / "one file"), "position": 7}, first=2))
    send(admin, table, "update", {"updates": [["tenant", "'west'"]]})
    (base / "one file").write_bytes(b"abcdefghij")
    assert [admin.blob(full, key).content for key in range(3)] == [b"abcdefghij", b"cde", b"hij"]


def test_a_reference_needs_an_allowed_base_a_real_file_and_the_right_to_storage(server, admin, library, tmp_path):
    catalog, base = library
    name, secret = fresh_name(), tmp_path / "secret"
    secret.write_text("not for tables")
    (base / name).symlink_to(secret)
    table, inside = f"{catalog}$public${name}", (base / "one file").as_uri()
    send(admin, table, "create", clips([secret.as_uri()]), 403)
    send(admin, table, "create", clips([b"x"]))
    for uri in (secret.as_uri(), str(secret), (base / name).as_uri(), f"{base.as_uri()}/../{tmp_path.name}/secret"):
        send(admin, table, "insert", cells({"uri": uri}), 403)
        upsert(admin, table, cells({"uri": uri}), 403)
    send(admin, table, "insert", clips([secret.as_uri()]), 403, mode="overwrite")
    for cell in ({"uri": f"{inside}x"}, {"uri": inside, "position": 8, "size": 3}, {"uri": inside, "data": b"both"}):
        send(admin, table, "insert", cells(cell), 400)
    writer = server.person(grant(f"{catalog}.*", "data:*"))
    assert "storage:Direct" in send(writer, table, "insert", cells({"uri": inside}), 403)["error"]
    assert admin.get(f"tables/{catalog}.public.{name}")["version"] == 1


def test_a_descriptor_cannot_be_written_or_made_from_a_struct(server, admin):
    descriptor = {"kind": 1, "position": 0, "size": 6, "blob_id": 1, "blob_uri": ""}
    table = server.put(clips([b"hidden"]))
    for cell in (descriptor, {"position": 0, "size": 6}):
        send(admin, table, "insert", cells(cell, first=1), 400)
    plain = server.put(cells(descriptor))
    for key, value in (("ARROW:extension:name", "lance.blob.v2"), ("lance-encoding:blob", "true")):
        send(admin, plain, "update_field_metadata", {"updates": [{"path": "media", "metadata": {key: value}}]}, 400)
    send(
        admin, table, "update_field_metadata", {"updates": [{"path": "media", "metadata": {"a": "b"}, "replace": True}]}
    )
    assert admin.blob(table, 0).content == b"hidden"


def test_blobs_inside_structs_and_lists_are_vetted_too(server, admin, tmp_path):
    (tmp_path / "secret").write_text("not for tables")

    def nested(value):
        field, values = lance.blob_field("file"), lance.blob_array([value, None])
        inside = pa.StructArray.from_arrays([values], fields=[field])
        listed = pa.ListArray.from_arrays([0, 2, 2], values, type=pa.list_(field))
        return pa.table({"id": [0, 1], "inside": inside}), pa.table({"id": [0, 1], "listed": listed})

    for fine, outside in zip(nested(b"bytes"), nested((tmp_path / "secret").as_uri()), strict=True):
        table = fresh_name()
        send(admin, table, "create", fine)
        send(admin, table, "insert", fine)
        send(admin, table, "insert", outside, 403)
        assert server.dataset(table).count_rows() == 4


def test_overwriting_an_old_format_with_blobs_moves_to_one_that_holds_them(server, admin):
    table = server.put(customers(2), data_storage_version="2.0")
    send(admin, table, "insert", clips([b"x"]), mode="overwrite")
    assert blobs(server.dataset(table)) == {0: b"x"}


def test_a_blob_cannot_be_hidden_from_the_check_inside_another_type(admin, tmp_path):
    (tmp_path / "secret").write_text("not for tables")
    values = lance.blob_array([(tmp_path / "secret").as_uri()])
    inside = pa.StructArray.from_arrays([values], fields=[lance.blob_field("file")])
    wrapped = pa.ExtensionArray.from_storage(pa.opaque(inside.type, "type", "vendor"), inside)
    oddly_marked = pa.schema([pa.field("media", values.storage.type, metadata={"lance-encoding:blob": "TRUE"})])
    for rows in (
        pa.table({"wrapped": wrapped}),
        pa.table({"encoded": pa.DictionaryArray.from_arrays([0], inside)}),
        pa.table([values.storage], schema=oddly_marked),
    ):
        assert "marks blobs" in send(admin, fresh_name(), "create", rows, 400)["error"]


def test_expressions_and_conditions_see_a_blobs_size(server, admin):
    table = server.put(clips([b"abc", None]))
    send(admin, table, "update", {"updates": [["tenant", "CAST(media.size AS string)"]], "predicate": "id = 0"})
    larger = "source.media.size > target.media.size OR target.media IS NULL"
    upsert(admin, table, cells(b"ab", b"new"), when_matched_update_all_filt=larger)
    assert blobs(server.dataset(table)) == {0: b"abc", 1: b"new"}
    assert admin.rows(table, filter="id = 0")[0]["tenant"] == "3"
