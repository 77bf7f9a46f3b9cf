"""A publish that spares Lance its walk over row ids makes the version that the walk would have made."""

import lance
import pyarrow as pa
import pytest

from lancegate.core.errors import ConcurrentModification
from lancegate.engine.format import merge_lineage

LINEAGE = ["id", "score", "_rowid", "_row_created_at_version", "_row_last_updated_at_version"]


def rows(ids):
    return pa.table({"id": list(ids), "score": [each % 7 for each in ids]})


def edited(staging, **options):
    """Four fragments from four versions. The branch rewrites rows of the outer two, some twice, and adds rows."""
    table = staging(rows(range(50)), enable_stable_row_ids=True, **options)
    table.main.branches.delete("stage")
    for start in (50, 100, 150):
        table.main.insert(rows(range(start, start + 50)))
    table.main.create_scalar_index("score", "BTREE")
    table.main.create_branch("stage")
    table.branch.update({"score": "20"}, "id IN (3, 160, 161)")
    table.branch.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(
        rows([161, 7, 199, 500, 501])
    )
    table.branch.delete("id = 8")
    return table


def outcome(table):
    table.leave_only_main()
    main = table.main
    main.insert(rows([900]))
    main.validate()
    coverage = [sorted(segment.fragment_ids) for index in main.describe_indices() for segment in index.segments]
    return main.to_table(LINEAGE).to_pylist(), main.to_table(["id"], filter="score = 20").to_pylist(), coverage


@pytest.mark.parametrize("new_names", [True, False])
def test_ids_versions_and_indexes_are_as_lance_works_them_out(staging, monkeypatch, new_names):
    monkeypatch.setattr(merge_lineage, "_WORTH_HIDING", 10)
    quick, walked = (edited(staging, enable_v2_manifest_paths=new_names) for _ in range(2))
    version = quick.publish().version
    named = quick.main.read_transaction(version).operation.updated_fragments
    assert sorted(each.id for each in named) == [0, 1, 2, 3]  # the inner two were only in the way
    monkeypatch.setattr(merge_lineage, "shortcut", lambda *_: None)
    walked.publish()

    found = outcome(quick)
    assert found == outcome(walked)
    versions = {row["id"]: tuple(row.values())[2:] for row in found[0]}
    assert (versions[3], versions[161], versions[60]) == ((3, 1, version), (161, 4, version), (60, 2, 2))
    assert versions[500][1:] == (version, version)


def test_a_commit_that_slips_in_is_never_lost(staging, monkeypatch):
    table, commit = edited(staging), lance.LanceDataset.commit

    def late(*arguments, **options):
        monkeypatch.undo()
        table.main.insert(rows([700]))
        return commit(*arguments, **options)

    monkeypatch.setattr(lance.LanceDataset, "commit", late)
    try:
        table.publish()
    except ConcurrentModification:
        table.publish()
    found = {row["id"]: row for row in outcome(table)[0]}
    assert found.keys() == {*range(200), 500, 501, 700, 900} - {8}
    assert (found[161]["_rowid"], found[161]["_row_created_at_version"]) == (161, 4)
