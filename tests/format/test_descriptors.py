"""What a scan gives in place of a blob."""

import lance
import pyarrow as pa

from lancegate.engine.format import descriptors
from lancegate.engine.format.descriptors import Kind
from tests.support.data import clips


def test_a_descriptor_tells_a_blobs_size_and_whether_it_lies_outside(tmp_path):
    (outside := tmp_path / "outside").write_bytes(b"0123456789")
    rows = clips([b"abc", None, bytes(100_000), outside.as_uri()])
    dataset = lance.write_dataset(rows, tmp_path / "table", allow_external_blob_outside_bases=True)
    found = dataset.to_table(["media"])["media"].combine_chunks()
    assert descriptors.has_uri(found.type)
    assert descriptors.sizes(found).to_pylist() == [3, None, 100_000, None]
    external = [each for each in descriptors.references(rows.field("media"), found) if each.kind == Kind.EXTERNAL]
    assert external == [(Kind.EXTERNAL, 0, outside.as_uri(), 0, 0)]


def test_a_legacy_descriptor_has_a_size_and_no_uri(tmp_path):
    field = pa.field("media", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    rows = pa.table([[b"abc"]], pa.schema([field]))
    found = lance.write_dataset(rows, tmp_path, data_storage_version="2.1").to_table()["media"].combine_chunks()
    assert not descriptors.has_uri(found.type)
    assert (descriptors.sizes(found).to_pylist(), list(descriptors.references(field, found))) == ([3], [])
