"""Workers that are lost, slow or stopped, at the moments that matter."""

import os
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from lancegate.core.errors import Forbidden
from lancegate.records.catalog.models import Table
from lancegate.records.jobs import broker, partitions, states
from lancegate.records.jobs.models import Job, Partition
from lancegate.services.automation import job_attempts, jobs
from tests.support.data import customers
from tests.support.server import grant
from tests.support.upkeep import fragments_of

pytestmark = pytest.mark.local
INSERT = "INSERT INTO t SELECT * FROM big"
WORK = {
    "insert": lambda lab: lab.sql(INSERT),
    "index": lambda lab: lab.run("index", "t", column="id"),
    "optimize": lambda lab: lab.run("optimize", "t", target_rows_per_fragment=200),
}


@pytest.fixture(autouse=True)
def tables(lab):
    lab.put(customers(600, 600), "big")
    lab.put(customers(600), "t")


def fall_silent(rows):
    rows.update(heartbeat_at=timezone.now() - timedelta(hours=1))


def assert_done_once(lab, kind):
    dataset = lab.dataset("t")
    dataset.validate()
    assert sorted(dataset.to_table(filter="id >= 0")["id"].to_pylist()) == list(
        range(1200 if kind == "insert" else 600)
    )
    assert (dataset.version, fragments_of(dataset)) == {"insert": (2, 9), "index": (2, 6), "optimize": (3, 3)}[kind]
    assert len(list((lab.folder("t") / "data").iterdir())) == (6 if kind == "index" else 9)
    assert len(list(lab.folder("t").glob("_indices/*"))) == (kind == "index")


@pytest.mark.parametrize("kind", WORK)
def test_a_partition_that_was_done_twice_counts_once(lab, monkeypatch, kind):
    def slow_worker(job):
        partition, do = lab.help(job)
        succeed = partitions.succeed

        def too_late(*arguments):
            monkeypatch.setattr(partitions, "succeed", succeed)
            fall_silent(Partition.objects.filter(pk=partition.pk))
            partitions.recover_lost()
            lab.help(job)[1]()
            return succeed(*arguments)

        monkeypatch.setattr(partitions, "succeed", too_late)
        do()

    lab.when_done(1, slow_worker)
    job = WORK[kind](lab)
    assert [partition.attempt for partition in jobs.list_partitions(lab.admin, job.id)] == [1, 2, 1]
    assert "stopped answering" in lab.log(job)
    assert lab.sent.count((broker.HELP_TASK, job.id)) == 3
    assert_done_once(lab, kind)


@pytest.mark.parametrize("kind", WORK)
def test_the_partitions_of_a_lost_job_are_kept_for_its_next_attempt(lab, kind):
    def lose(job):
        assert partitions.claim_own(job).number == 2  # it dies in the middle of a partition of its own
        fall_silent(Job.objects.all())
        states.recover_lost()

    lab.when_done(1, lose)
    job = WORK[kind](lab)
    assert (job.state, lab.dataset("t").version) == ("queued", 1)
    job = lab.work(job.id)
    assert [partition.attempt for partition in jobs.list_partitions(lab.admin, job.id)] == [1, 2, 1]
    assert_done_once(lab, kind)


@pytest.mark.parametrize("kind", WORK)
def test_a_cancel_stops_every_partition_and_leaves_no_file(lab, kind):
    files = lab.files("t")
    lab.when_done(1, lambda job: jobs.cancel(lab.admin, job.id))
    job = WORK[kind](lab)
    assert (job.state, lab.files("t"), partitions.claim_to_help(job.id)) == ("canceled", files, None)
    assert [partition.state for partition in jobs.list_partitions(lab.admin, job.id)][::2] == ["succeeded", "canceled"]
    assert lab.partitions(lab.work(jobs.retry(lab.admin, job.id).id)) == 3
    assert_done_once(lab, kind)


def test_a_partition_that_keeps_crashing_fails_its_job(lab):
    def crash_again_and_again(job):
        for _ in range(3):
            partitions.give_back(partition := lab.help(job)[0], "The process of a partition ended.", crashed=True)
        partitions.let_go(partition)

    files = lab.files("t")
    lab.when_done(1, crash_again_and_again)
    job = lab.sql(INSERT)
    assert job.state == "failed"
    assert "given up after 3 attempts" in job.error
    assert lab.files("t") == files


@pytest.mark.parametrize("kind", WORK)
def test_vacuum_collects_what_a_killed_worker_wrote(lab, monkeypatch, kind):
    def killed_before_it_reports(job):
        with monkeypatch.context() as patch:
            patch.setattr(partitions, "succeed", lambda *_: True)
            lab.help(job)[1]()
        jobs.cancel(lab.admin, job.id)

    files = lab.files("t")
    lab.when_done(0, killed_before_it_reports)
    assert WORK[kind](lab).state == "canceled"
    strays = lab.files("t") - files
    assert strays
    for path in strays:
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    assert lab.run("vacuum", "t").state == "succeeded"
    assert lab.files("t") == files


def test_a_new_table_whose_job_is_killed_leaves_neither_name_nor_folder(lab, monkeypatch):
    class Killed(BaseException):
        pass

    def kill(job):
        held.append(lab.help(job)[0])
        raise Killed

    held = []
    lab.when_done(1, kill)
    with monkeypatch.context() as patch:  # a process that is killed tidies nothing
        patch.setattr("lancegate.engine.writes.datasets.remove", lambda location: None)
        patch.setattr(Table, "delete", lambda record: None)
        job = lab.sql("CREATE TABLE u AS SELECT * FROM big")
    assert lab.files("u"), "another worker may still be writing there"
    partitions.let_go(held[0])
    job_attempts.clean_up(pk=job.pk)
    assert not lab.folder("u").exists()
    assert not Table.objects.filter(full_name="lance.public.u").exists()


def test_a_new_table_is_made_once_by_a_job_that_starts_again(lab):
    lab.when_done(1, lambda job: states.give_back(job, "The worker was stopped.", crashed=False))
    job = lab.work(lab.sql("CREATE TABLE u AS SELECT * FROM big").id)
    assert (lab.partitions(job), job.attempt, lab.dataset("u").to_table()) == (3, 2, lab.dataset("big").to_table())


def test_partitions_are_shown_by_the_rules_for_a_jobs_details(lab):
    upkeep = "table:Maintain data:SelectTable"
    keeper, narrow = lab.person(grant("t", upkeep)), lab.person(grant("t", upkeep, row_filter="id < 5"))
    job = lab.run("index", "t", keeper, column="id")
    assert [(each.rows, each.shown_worker) for each in jobs.list_partitions(keeper, job.id)] == [(200, None)] * 3
    assert all(each.shown_worker for each in jobs.list_partitions(lab.admin, job.id))
    assert jobs.list_jobs(keeper).items[0].partitions.total == 3
    assert jobs.list_jobs(narrow).items[0].partitions is None
    for other in (narrow, lab.person()):
        with pytest.raises(Forbidden):
            jobs.list_partitions(other, job.id)
    own = lab.run("index", "t", narrow, column="tenant")
    assert lab.partitions(own) == 3
    assert jobs.get(narrow, own.id).partitions is None
    assert not jobs.list_partitions(narrow, own.id)
