"""A table with the branch "stage", edited with pylance and published through the door, in this process."""

from datetime import timedelta

import lance

from lancegate.core.caller import Caller
from lancegate.core.names import LATEST, At, TableRef
from lancegate.door.access.tables import open_table
from lancegate.door.versions import diffs, publishing, references
from tests.support.server import fresh_name

OWNER = Caller("owner", "test")
STAGE = At(branch="stage")


class Staging:
    def __init__(self, root, rows, index=None, **options):
        self.ref = TableRef("scratch", ("public",), fresh_name())
        self.location = root / "public" / f"{self.ref.name}.lance"
        lance.write_dataset(rows, self.location, **options)
        if index:
            self.main.create_scalar_index(index, "BTREE")
        self.main.create_branch("stage")

    @property
    def main(self):
        return lance.dataset(self.location)

    @property
    def branch(self):
        return self.main.checkout_version(("stage", None))

    def open(self, action, **options):
        return open_table(OWNER, self.ref, action, **options)

    def publish(self, *checks, **options):
        main = publishing.open_to_publish(OWNER, self.ref, "publish")
        return publishing.publish_branch(main, "stage", *checks, **options)

    def compare(self, before=LATEST, after=STAGE, key=()):
        return diffs.open_comparison(OWNER, self.ref, before, after, key)

    def counts(self, *sides, **options):
        rows = self.compare(*sides, **options).rows()
        return rows.added, rows.changed, rows.removed

    def vacuum(self):
        self.main.cleanup_old_versions(timedelta(0), delete_unverified=True)

    def leave_only_main(self):
        references.delete_branch(self.open("table:Branch"), "stage")
        self.vacuum()
        self.main.validate()

    def files(self):
        return sorted(path for path in self.location.rglob("*") if path.is_file())


def by_id(dataset, **scan):
    return dataset.to_table(**scan).sort_by("id").to_pylist()
