"""A request that breaks off around its commit, and is sent again."""

from dataclasses import replace
from functools import partial

import lance
import pyarrow as pa
import pytest

from lancegate.catalog.models import Table
from lancegate.core.actions import Action
from lancegate.core.caller import Caller, RequestId
from lancegate.core.errors import Conflict
from lancegate.core.names import TableRef
from lancegate.door import catalogs, commits, lifecycle, merges, uploads, writes
from lancegate.door.tables import open_table
from lancegate.iam.models import User
from tests.support.server import fresh_name

ADMIN = Caller("admin", "test")
ROWS = pa.table({"id": [1, 2], "n": [5, 5]})
ALL = [Action.UPDATE, Action.DELETE, Action.SELECT, Action.MAINTAIN]

pytestmark = pytest.mark.local


class Crash(BaseException):
    pass


@pytest.fixture
def table(transactional_db, tmp_path):
    User.objects.create(name="admin", is_admin=True)
    catalogs.prepare_default(str(tmp_path))
    ref = TableRef.parse(fresh_name())
    lifecycle.create_table(ADMIN, ref, pa.table({"id": [0, 1], "n": [0, 0]}).to_reader())
    return open_table(ADMIN, ref, Action.INSERT, also=ALL)


def dataset(table):
    return lance.dataset(Table.objects.get(id=table.id).uri)


def send(table, write):
    """One try of the request. Its reply is never kept, as if the process had died just after the commit."""
    return write(replace(table, caller=replace(table.caller, request=RequestId("digest"))))


def insert(table):
    return writes.insert(table, ROWS.to_reader())


def bury(table):
    lance.write_dataset(pa.table({"id": [9], "n": [9]}), dataset(table), mode="append")


@pytest.mark.parametrize(
    ("write", "counts"),
    [
        (lambda table: writes.insert(table, ROWS.to_reader()), (2, 0, 0)),
        (lambda table: writes.overwrite(table, ROWS.to_reader()), (2, 0, 0)),
        (lambda table: writes.update(table, {"n": "n + 1"}), (0, 2, 0)),
        (lambda table: writes.delete(table, "id > 0"), (0, 0, 1)),
        (
            lambda table: merges.merge(table, ROWS.to_reader(), merges.Merge(["id"], update=True, insert=True)),
            (1, 1, 0),
        ),
    ],
)
def test_a_write_whose_reply_was_never_kept_is_not_made_again_even_after_a_vacuum(table, write, counts):
    send(table, write)
    bury(table)
    with commits.turn(table, commits.Change.UPKEEP):
        dataset(table).cleanup_old_versions(retain_versions=1)
    assert send(table, write) == writes.Written(2, *counts)
    assert dataset(table).version == 3


def test_a_write_that_broke_off_before_its_commit_is_made_by_the_repeat(table):
    with pytest.raises(ZeroDivisionError):
        send(table, partial(writes.insert, rows=pa.RecordBatchReader.from_batches(ROWS.schema, (1 / 0 for _ in "x"))))
    bury(table)
    assert [send(table, insert).version for _ in range(2)] == [3, 3]


def test_an_upload_that_broke_off_after_its_commit_is_not_committed_again(table, monkeypatch):
    upload, insert = uploads.begin(table), writes.insert
    uploads.add_part(table, upload, "1", ROWS.to_reader(), overwrite=False)

    def interrupted(*arguments):
        insert(*arguments)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(writes, "insert", interrupted)
        with pytest.raises(Crash):
            uploads.complete(table, upload)
    assert [uploads.complete(table, upload).version for _ in range(2)] == [2, 2]
    assert dataset(table).count_rows() == 4


def test_a_repeat_is_refused_if_another_program_has_removed_the_evidence(table):
    send(table, insert)
    bury(table)
    dataset(table).cleanup_old_versions(retain_versions=1)
    with pytest.raises(Conflict, match="Look at the table"):
        send(table, insert)
