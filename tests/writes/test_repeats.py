"""A request that breaks off around its commit, and is sent again."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import lance
import pyarrow as pa
import pytest
from django.db import OperationalError

from lancegate.core.actions import Action
from lancegate.core.caller import Caller, RequestId
from lancegate.core.errors import Conflict, Unavailable
from lancegate.core.names import At, TableRef
from lancegate.core.processes import fences
from lancegate.core.versions import Point
from lancegate.door.access import commits
from lancegate.door.access.tables import open_table
from lancegate.door.automation import announcements
from lancegate.door.catalogs import catalogs, lifecycle
from lancegate.door.versions import references
from lancegate.door.writes import merges, multipart, row_writes
from lancegate.door.writes.committing import Written
from lancegate.records.catalog.models import Table
from lancegate.records.iam.models import User
from lancegate.records.jobs.models import Delivery, Webhook
from lancegate.services.automation import job_attempts, jobs
from lancegate.services.sql.messages import Request
from lancegate.services.sql.statements.copying import options_of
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
    return write(table.for_request(RequestId("digest")))


def insert(table):
    return row_writes.insert(table, ROWS.to_reader())


def bury(table):
    lance.write_dataset(pa.table({"id": [9], "n": [9]}), dataset(table), mode="append")


@pytest.mark.parametrize(
    ("write", "counts"),
    [
        (lambda table: row_writes.insert(table, ROWS.to_reader()), (2, 0, 0)),
        (lambda table: row_writes.overwrite(table, ROWS.to_reader()), (2, 0, 0)),
        (lambda table: row_writes.update(table, {"n": "n + 1"}), (0, 2, 0)),
        (lambda table: row_writes.delete(table, "id > 0"), (0, 0, 1)),
        (
            lambda table: merges.merge(table, ROWS.to_reader(), merges.Merge(["id"], update=True, insert=True)),
            (1, 1, 0),
        ),
    ],
)
def test_a_write_whose_reply_was_never_kept_is_not_made_again_even_after_a_vacuum(table, write, counts):
    send(table, write)
    bury(table)
    with commits.write_lock(table, commits.Change.UPKEEP):
        dataset(table).cleanup_old_versions(retain_versions=1)
    assert send(table, write) == Written(2, *counts)
    assert dataset(table).version == 3


def test_a_write_that_broke_off_before_its_commit_is_made_by_the_repeat(table):
    with pytest.raises(ZeroDivisionError):
        send(
            table, partial(row_writes.insert, rows=pa.RecordBatchReader.from_batches(ROWS.schema, (1 / 0 for _ in "x")))
        )
    bury(table)
    assert [send(table, insert).version for _ in range(2)] == [3, 3]


def test_an_upload_that_broke_off_after_its_commit_is_not_committed_again(table, monkeypatch):
    upload, insert = multipart.begin(table), row_writes.insert
    multipart.add_part(table, upload, "1", ROWS.to_reader(), overwrite=False)

    def interrupted(*arguments):
        insert(*arguments)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(row_writes, "insert", interrupted)
        with pytest.raises(Crash):
            multipart.complete(table, upload)
    assert [multipart.complete(table, upload).version for _ in range(2)] == [2, 2]
    assert dataset(table).count_rows() == 4


def test_a_repeat_is_refused_if_another_program_has_removed_the_evidence(table):
    send(table, insert)
    bury(table)
    dataset(table).cleanup_old_versions(retain_versions=1)
    with pytest.raises(Conflict, match="Look at the table"):
        send(table, insert)


@contextmanager
def dying(moment, error=Crash):
    """Just "before" or "after" Lance commits."""
    commit = lance.LanceDataset.commit

    def interrupted(*arguments, **options):
        if moment == "after":
            commit(*arguments, **options)
        raise error

    with mock.patch.object(lance.LanceDataset, "commit", interrupted), pytest.raises(error):
        yield


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_job_that_died_around_its_commit_succeeds_and_writes_once(table, moment):
    request = Request(ADMIN, f"INSERT INTO {table.ref} SELECT * FROM {table.ref} WHERE n = 0")
    job = jobs.prepare(ADMIN, "insert", table.ref, options_of(request, "INSERT", None), is_vouched=True)
    job.state = "running"
    job.save()
    with dying(moment, OperationalError):
        job_attempts.attempt(job.number, job.attempt)
    bury(table)
    job_attempts.attempt(job.number, job.attempt)
    job.refresh_from_db()
    assert (job.state, job.error, job.result["rows_affected"]) == ("succeeded", None, 2)
    assert dataset(table).count_rows() == 5


def test_a_repeated_request_finds_the_table_and_the_job_that_it_made(table):
    def caller(name):
        return replace(ADMIN, request=RequestId(name))

    ref = TableRef.parse(fresh_name())
    assert [lifecycle.create_table(caller("a"), ref, ROWS.to_reader()).version for _ in range(2)] == [1, 1]
    with mock.patch("lancegate.records.jobs.broker.send"):
        assert len({jobs.submit(caller("b"), "optimize", ref).id for _ in range(2)}) == 1


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("who_comes_next", [lambda table: announcements.recover_all(), insert])
def test_a_webhook_is_told_once_of_a_commit_whose_process_died(table, moment, who_comes_next):
    Webhook.objects.create(name="hook", events=["table.committed"], tables=["*"])
    with dying(moment):
        insert(table)
    assert not Delivery.objects.exists()
    who_comes_next(table)
    announcements.recover_all()
    told = [each.payload["data"]["version"] for each in Delivery.objects.order_by("number")]
    assert told == list(range(2, dataset(table).version + 1))


def test_a_webhook_is_told_of_a_new_table_and_a_tag_whose_process_died(table):
    Webhook.objects.create(name="hook", events=["table.committed", "tag.moved"], tables=["*"])
    ref = TableRef.parse(fresh_name())
    with mock.patch.object(announcements, "_decide", side_effect=Crash):
        with pytest.raises(Crash):
            references.create_tag(open_table(ADMIN, table.ref, Action.PUBLISH), "v")
        with pytest.raises(Crash):
            lifecycle.create_table(ADMIN, ref, ROWS.to_reader())
    announcements.recover_all()
    told = {(each.event, each.payload["data"]["table"]) for each in Delivery.objects.all()}
    assert told == {("tag.moved", str(table.ref)), ("table.committed", str(ref))}


def test_a_tag_is_not_moved_once_the_write_lock_is_lost(table):
    insert(table)
    handle = open_table(ADMIN, table.ref, Action.PUBLISH)
    references.create_tag(handle, "v", At(1))
    with (
        commits.write_lock(handle, commits.Change.REFERENCE) as current,
        fences.raised(lambda: False),
        pytest.raises(Unavailable),
    ):
        references.point_tag(current, "v", Point(None, 2), expected=Point(None, 1))
    assert dataset(table).tags.get_version("v") == 1
