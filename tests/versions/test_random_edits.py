"""Random edits on a branch and on main, held against a model that merges by row."""

import itertools
import os
import random

import pyarrow as pa
import pytest

from lancegate.core.errors import Conflict
from tests.support.branches import by_id

SEEDS = range(int(os.environ.get("PUBLISH_SEEDS", 16)))
SCHEMA = pa.schema([pa.field("id", pa.int64(), nullable=False), ("score", pa.int64()), ("note", pa.string())])


class Editor:
    """Edits one line, and remembers what it did in ways that can stand in the way of the other."""

    def __init__(self, chance, opener, numbers):
        self.chance, self.opener, self.numbers = chance, opener, numbers
        self.patched = False

    def edit(self, kinds, times):
        for _ in range(times):
            getattr(self, self.chance.choice(kinds))(self.opener())

    def some_ids(self, dataset):
        ids = sorted(dataset.to_table(["id"])["id"].to_pylist())
        if self.chance.random() < 0.3:  # a run, which may be a whole fragment
            return ids[(start := self.chance.randrange(len(ids) + 1)) : start + 9]
        return self.chance.sample(ids, min(len(ids), self.chance.randint(1, 3)))

    def where(self, dataset):
        return f"id IN ({', '.join(map(str, [-1, *self.some_ids(dataset)]))})"

    def rows(self, dataset, ids):
        def value(field):
            return str(next(self.numbers)) if field.type == pa.string() else next(self.numbers)

        rows = [{field.name: value(field) for field in dataset.schema} | {"id": each} for each in ids]
        return pa.Table.from_pylist(rows, dataset.schema)

    def append(self, dataset):
        dataset.insert(self.rows(dataset, [next(self.numbers) for _ in range(self.chance.randint(1, 5))]))

    def delete(self, dataset):
        dataset.delete(self.where(dataset))

    def update(self, dataset):
        dataset.update({"score": str(next(self.numbers))}, self.where(dataset))

    def upsert(self, dataset):
        rows = self.rows(dataset, [next(self.numbers), *self.some_ids(dataset)])
        dataset.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(rows)

    def patch(self, dataset):
        if len(dataset.schema) > 2 and (ids := self.some_ids(dataset)):
            merge = dataset.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
            merge.execute(self.rows(dataset, ids).select(["id", "score"]))
            self.patched = True

    def compact(self, dataset):
        dataset.optimize.compact_files(target_rows_per_fragment=self.chance.choice([12, 1000]))

    def reindex(self, dataset):
        dataset.create_scalar_index("score", "BTREE", replace=True)

    def add_column(self, dataset):
        dataset.add_columns({f"c{next(self.numbers)}": self.chance.choice(["id + 1", "score * 2"])})

    def drop_column(self, dataset):
        if extra := [name for name in dataset.schema.names if name not in ("id", "score")]:
            dataset.drop_columns([self.chance.choice(extra)])


ROW_EDITS = ["append", "delete", "update", "upsert", "patch", "compact"]


def model(dataset):
    return {row["id"]: row for row in by_id(dataset)}


def changes(before, after):
    """What became of each row that differs. None is a deleted row."""
    return {key: after.get(key) for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def lineage(dataset):
    """For each row id: the key, the version that created the row, and the last that wrote it."""
    rows = dataset.to_table(["_rowid", "id", "_row_created_at_version", "_row_last_updated_at_version"])
    return {row_id: rest for row_id, *rest in zip(*rows.to_pydict().values(), strict=True)}


def check_lineage(before, after):
    old = lineage(before)
    for row_id, (key, created, updated) in lineage(after).items():
        if row_id in old:
            assert [key, created] == old[row_id][:2]
            assert updated in (old[row_id][2], after.version)
        else:
            assert (created, updated) == (after.version, after.version)


def refusal_of(publish):
    try:
        publish()
    except Conflict as refusal:
        return refusal.message


@pytest.mark.parametrize("seed", SEEDS)
def test_main_ends_as_the_model_says(staging, seed):
    chance, numbers = random.Random(seed), itertools.count(1000)
    rows = pa.table([range(30), range(30), [f"n{each}" for each in range(30)]], schema=SCHEMA)
    table = staging(rows, index="score", max_rows_per_file=6, enable_stable_row_ids=bool(seed % 2))
    on_branch, on_main = Editor(chance, lambda: table.branch, numbers), Editor(chance, lambda: table.main, numbers)
    base, columns = model(table.main), table.main.schema.names

    for _ in range(chance.randint(1, 3)):
        may_alter = chance.random() < 0.35
        on_branch.edit(ROW_EDITS + ["add_column", "add_column", "drop_column"] * may_alter, chance.randint(1, 4))
        on_main.edit(["compact", "reindex"] + ROW_EDITS * (not may_alter), chance.randint(0, 2))
        ours, theirs, version = model(table.main), model(table.branch), table.main.version
        is_altered = table.branch.schema.names != columns
        if not is_altered:
            differing = changes(ours, theirs)
            added, removed = len(theirs.keys() - ours.keys()), len(ours.keys() - theirs.keys())
            assert table.counts(key=["id"]) == (added, len(differing) - added - removed, removed)

        clashes = changes(base, ours).keys() & changes(base, theirs).keys() or (is_altered and ours != base)
        if refusal := refusal_of(table.publish):
            both_patched = on_main.patched and on_branch.patched and "same data files" in refusal
            # Lance gives a dropped column's id to the next that is added.
            replaced = set(columns) - set(table.branch.schema.names) and "renamed or replaced" in refusal
            assert clashes or both_patched or replaced, refusal
            expected = ours
            assert table.main.version == version
            break
        assert not clashes
        assert table.main.version in (version, version + 1)
        merged = ours | changes(base, theirs)
        expected = {key: row for key, row in merged.items() if row is not None}
        assert model(table.main) == expected
        if table.main.has_stable_row_ids:
            check_lineage(table.main.checkout_version(version), table.main)
        assert not table.publish().changed
        base, columns = theirs, table.branch.schema.names

    table.leave_only_main()
    assert model(table.main) == expected
    assert table.main.count_rows() == len(expected)
    assert [index.name for index in table.main.describe_indices()] == ["score_idx"]
    for low in (0, 15, 1000, 1020):
        wanted = [row for _, row in sorted(expected.items()) if low <= row["score"] < low + 40]
        assert by_id(table.main, filter=f"score >= {low} AND score < {low + 40}") == wanted
    on_main.append(table.main)
    table.main.validate()
    ids = table.main.to_table([], with_row_id=True)["_rowid"].to_pylist()
    assert len(ids) == len(set(ids))
    before = model(table.main)
    table.main.optimize.compact_files()
    assert model(table.main) == before
