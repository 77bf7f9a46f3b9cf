import errno
import os

import pytest

from lancegate.core.errors import BranchExists, Conflict
from lancegate.core.names import At, TableRef
from lancegate.door.catalogs import clones
from lancegate.door.versions import references
from lancegate.records.jobs.models import Delivery, Event, Webhook
from tests.support.branches import OWNER, STAGE
from tests.support.data import customers
from tests.support.server import remove_tree


def test_every_change_to_a_tag_is_announced(staging):
    table = staging(customers())
    Webhook.objects.create(name="tags", url="http://127.0.0.1/unsent", events=[Event.TAG_MOVED], tables=["*"])
    main = table.open("table:Publish")
    references.create_tag(main, "live", At(1))
    references.move_tag(main, "live", STAGE)
    references.delete_tag(main, "live")
    sent = [delivery.payload["data"] for delivery in Delivery.objects.order_by("pk")]
    assert {(each["tag"], each["user"]) for each in sent} == {("live", OWNER.user)}
    assert {(each["branch"], each["version"]) for each in sent} == {("main", 1), ("stage", 1), (None, None)}


def test_a_branch_that_a_clone_reads_stays(staging):
    table = staging(customers())
    table.branch.insert(customers(1, 50))
    clones.clone_table(OWNER, table.ref, TableRef("scratch", ("public",), "copy"), STAGE, shallow=True)
    with pytest.raises(Conflict, match=r"needed by the clone scratch\.public\.copy"):
        references.delete_branch(table.open("table:Branch"), "stage")


@pytest.mark.parametrize("exist_ok", [False, True])
def test_a_branch_that_a_crash_left_without_a_version_can_be_made_again(staging, exist_ok):
    table = staging(customers())
    remove_tree(table.location / "tree")
    references.create_branch(table.open("table:Branch"), "stage", exist_ok=exist_ok)
    assert table.branch.to_table() == table.main.to_table()


def test_a_branch_whose_folder_fails_to_read_is_not_taken_for_half_made(staging, monkeypatch):
    table, scandir = staging(customers()), os.scandir
    table.branch.insert(customers(1, 50))

    def failing(path):
        if "/tree/" in str(path):
            raise OSError(errno.EIO, "Input/output error")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    with pytest.raises(BranchExists):
        references.create_branch(table.open("table:Branch"), "stage")
    assert table.branch.count_rows() == table.main.count_rows() + 1
