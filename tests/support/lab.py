"""The job engine in this process: one worker with one slot, beside which a test can play another at any moment."""

import lance
import pyarrow as pa
import pytest
from django.utils import timezone

from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.door.catalogs import catalogs
from lancegate.records.audit import log, traffic
from lancegate.records.iam.models import Policy, User
from lancegate.records.jobs import broker, partitions, states
from lancegate.records.jobs.models import Job, Presence
from lancegate.services.automation import job_attempts, jobs
from lancegate.services.sql import statements
from lancegate.services.sql.context import Context
from lancegate.services.sql.messages import Request
from tests.support.server import fresh_name


class Lab:
    def __init__(self, root, settings, monkeypatch):
        self.root, self.settings = root, settings
        settings.SPLIT_MIN_ROWS, settings.SPLIT_SHARE_ROWS = 100, 200
        catalogs.prepare_default(str(root))
        User.objects.create(name="admin", is_admin=True)
        self.admin, self.sent, self.intrusions = Caller("admin", "test"), [], {}
        monkeypatch.setattr(broker, "send", lambda ids, task=broker.TASK: self.sent.extend((task, id) for id in ids))
        claim_own = partitions.claim_own

        def after_intrusions(job):
            done = partitions.of(job).filter(state="succeeded").count()
            self.intrusions.pop(done, lambda job: None)(job)
            return claim_own(job)

        monkeypatch.setattr(partitions, "claim_own", after_intrusions)

    def when_done(self, count, intrusion):
        """It is given the job, once that many of its partitions are done."""
        self.intrusions[count] = intrusion

    def folder(self, table):
        return self.root / "public" / f"{table}.lance"

    def put(self, rows, name=None, **options):
        name = name or fresh_name()
        lance.write_dataset(rows, self.folder(name), **{"max_rows_per_file": 100} | options)
        return name

    def dataset(self, table):
        return lance.dataset(self.folder(table))

    def files(self, table):
        return {path for path in self.folder(table).rglob("*") if path.is_file()}

    def person(self, *statements):
        user = User.objects.create(name=fresh_name("user"))
        if statements:
            Policy.objects.create(name=user.name, statements=list(statements)).users.add(user)
        return Caller(user.name, "test")

    def work(self, job_id):
        job = states.claim(job_id)
        job_attempts.attempt(job.number, job.attempt)
        return Job.objects.get(id=job_id)

    def help(self, job):
        """Claim a partition as another worker would. The result does it."""
        partition = partitions.claim_to_help(job.id)

        def do():
            job_attempts.attempt_partition(partition.pk, partition.attempt)
            partitions.let_go(partition)

        return partition, do

    def run(self, kind, table, /, caller=None, **options):
        return self.work(jobs.submit(caller or self.admin, kind, TableRef.parse(table), options).id)

    def send(self, sql, caller=None, **request):
        """The statement's rows, and its report."""
        Presence.objects.update_or_create(role=states.WORKER, host="here", defaults={"seen_at": timezone.now()})
        context = Context(Request(caller or self.admin, sql, **request), lambda: None)
        rows = statements.execute(context)
        return pa.Table.from_batches(rows.batches, rows.schema), context.report

    def sql(self, sql, caller=None, **request):
        """The job that the statement queues, once it has ended."""
        return self.work(self.send(sql, caller, **request)[1].job_id)

    def unsplit(self, work):
        threshold, self.settings.SPLIT_MIN_ROWS = self.settings.SPLIT_MIN_ROWS, 0
        try:
            return work()
        finally:
            self.settings.SPLIT_MIN_ROWS = threshold

    def log(self, job):
        return " ".join(job.lines.order_by("id").values_list("text", flat=True))

    def partitions(self, job):
        """How many there were, in a job that must have succeeded."""
        assert job.state == "succeeded", (job.error, self.log(job))
        return partitions.of(job).count()


@pytest.fixture
def lab(transactional_db, tmp_path, settings, monkeypatch):
    yield Lab(tmp_path, settings, monkeypatch)
    log.flush()  # or its thread would come to the database between two tests
    traffic.flush()
