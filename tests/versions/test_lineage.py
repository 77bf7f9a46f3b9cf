"""A publish keeps the stable id of each row that the branch updated, and the version that created it."""

import lance
import pyarrow as pa
import pytest

from lancegate.core.errors import ConcurrentModification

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
    return main.to_table(LINEAGE).to_pylist(), main.to_table(["id"], filter="score = 20").to_pylist()


@pytest.mark.parametrize("new_names", [True, False])
def test_an_updated_row_keeps_its_id_and_first_version_and_is_found_by_its_new_value(staging, new_names):
    table = edited(staging, enable_v2_manifest_paths=new_names)
    version = table.publish().version

    found = outcome(table)
    assert sorted(row["id"] for row in found[1]) == [3, 160]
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
