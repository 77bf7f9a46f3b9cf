"""The private parts of pylance still do what we use them for, and nothing else reaches for them."""

import copy
import re
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

import lancegate
from lancegate.engine.format import internals
from tests.support.lsm import LocalTable, keyed

LAYOUT = re.compile(
    r"""["/](_versions|_refs|_indices|_deletions)["/]|["/](tree|data)/|\.manifest"|"__lance_|lance\.(lance\b|_)"""
    r"""|ClearField|"blob_(uri|id)"|DeletionFile\("""
)


def test_only_the_format_package_spells_out_lances_layout():
    top = Path(lancegate.__file__).parent
    others = (
        path
        for layer in ("engine", "door")
        for path in (top / layer).rglob("*.py")
        if path.parent != top / "engine" / "format"
    )
    assert [str(path.relative_to(top)) for path in others if LAYOUT.search(path.read_text())] == []


def test_rows_are_taken_and_blocked_by_their_ids(tmp_path):
    dataset = lance.write_dataset(pa.table({"id": range(4)}), tmp_path, max_rows_per_file=2)
    assert internals.take_rows(dataset, [2**32 + 1, 0], ["id"])["id"].to_pylist() == [3, 0]
    scanner = dataset.scanner(row_addr_blocklist=internals.serialize_row_addrs([1, 2**32]))
    assert scanner.to_table()["id"].to_pylist() == [0, 3]


def test_a_scanner_keeps_its_options_without_a_deep_copy(tmp_path, monkeypatch):
    dataset = lance.write_dataset(pa.table({"id": [1, 2], "media": lance.blob_array([b"a", b"b"])}), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(copy, "deepcopy", lambda *_: pytest.fail("pylance has another way to copy the options"))
        scanner = dataset.scanner(filter="id = 2")
    assert scanner.to_table()["id"].to_pylist() == [2]


def test_a_model_is_trained_apart_from_a_build(tmp_path):
    vectors = pa.FixedSizeListArray.from_arrays(np.repeat(np.float32([0, 100]), 600), 2)
    dataset = lance.write_dataset(pa.table({"vector": vectors}), tmp_path)
    centroids = internals.training.train_ivf_model(internals.native(dataset), "vector", 2, 1, "l2", 600, 5)
    ((x, y),) = centroids.to_pylist()
    assert 0 < x == y < 100  # the mean of a sample


def test_an_index_is_refreshed_in_steps(tmp_path):
    dataset = lance.write_dataset(pa.table({"id": range(4)}), tmp_path)
    dataset.create_scalar_index("id", "BTREE")
    dataset.insert(pa.table({"id": [4]}))
    plan = internals.OptimizeIndices.plan(dataset, {})
    built = [task.execute(dataset) for task in plan.tasks]
    internals.OptimizeIndices.commit(dataset, [merge.execute(dataset, built) for merge in plan.merges], {})
    assert dataset.describe_indices()[0].num_rows_indexed == 5


def test_lance_lists_its_bookkeeping_as_indexes(tmp_path):
    dataset = lance.write_dataset(pa.table({"id": range(4)}), tmp_path / "plain", max_rows_per_file=2)
    dataset.create_scalar_index("id", "BTREE", name="ours")
    dataset.optimize.compact_files(defer_index_remap=True)
    assert {index.name for index in dataset.describe_indices()} == {"ours", internals.PENDING_REMAPS_INDEX}
    with_log = LocalTable(tmp_path / "keyed", keyed(range(2))).snapshot.dataset
    assert [index.name for index in with_log.describe_indices()] == [internals.MEM_WAL_INDEX]
