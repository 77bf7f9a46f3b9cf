import uuid
from datetime import timedelta

from django.db import models
from django.utils import timezone


class Presence(models.Model):
    """The last time that a process of this role, on this machine, showed that it can work."""

    role = models.CharField(max_length=30)
    host = models.CharField(max_length=255)
    seen_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["role", "host"], name="one_presence_for_each_role_and_host")]

    def __str__(self) -> str:
        return f"{self.role} on {self.host}"


class State(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"


ACTIVE = (State.QUEUED, State.RUNNING)


class Phase(models.TextChoices):
    """How far a job may have changed its table, which decides whether it can be stopped or run again."""

    WORKING = "working"  # nothing is committed
    COMMITTING = "committing"  # it may have committed
    COMMITTED = "committed"


class Owned(models.Model):
    """Something that acts as a user, held by id so that it never passes to a later user of the same name."""

    user = models.CharField(max_length=150)
    user_id = models.UUIDField(null=True)  # null for the built-in user
    key_id = models.UUIDField(null=True)  # the scoped key that saved it, whose scope limits it permanently
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class Order(Owned):
    """A kind of job for one table, held by id: it follows a rename, and never passes to a later table of that name."""

    kind = models.CharField(max_length=50)
    table_id = models.UUIDField(null=True, db_index=True)  # null until a job that makes its table has done so
    table_name = models.TextField()  # the table's name when this was saved
    options = models.JSONField(default=dict)

    class Meta:
        abstract = True


class Job(Order):
    """The authoritative state of a job. The broker only carries its id."""

    number = models.BigAutoField(primary_key=True)
    id = models.UUIDField(unique=True, default=uuid.uuid4)
    origin = models.CharField(max_length=200)  # a way in, "schedule NAME" or "trigger NAME"
    retry_of = models.UUIDField(null=True)
    is_maintenance = models.BooleanField(default=False)
    is_repeatable = models.BooleanField(default=False)

    state = models.CharField(max_length=20, choices=State, default=State.QUEUED)
    due_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True)  # when it was last sent to the broker
    started_at = models.DateTimeField(null=True)
    heartbeat_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True, db_index=True)
    # A fencing token: each claim increments it and each write checks it, so a worker that lost the job changes nothing.
    attempt = models.PositiveIntegerField(default=0)
    crashes = models.PositiveIntegerField(default=0)
    cancel_requested = models.BooleanField(default=False)
    phase = models.CharField(max_length=20, choices=Phase, default=Phase.WORKING)
    before_commit = models.JSONField(null=True)  # the table, branch and version that it set out to change
    notes = models.JSONField(default=dict)  # what one attempt leaves for the next, and for cleaning up
    is_cleaned_up = models.BooleanField(default=False)

    stage = models.CharField(max_length=200, default="queued")
    fraction = models.FloatField(default=0)
    result = models.JSONField(null=True)
    error = models.TextField(null=True)
    error_kind = models.CharField(max_length=50, null=True)  # the name of a class in core.errors

    class Meta:
        indexes = [models.Index(fields=["state", "is_cleaned_up"])]
        constraints = [
            models.UniqueConstraint(
                fields=["table_id"],
                condition=models.Q(state="running", is_maintenance=True),
                name="maintenance_takes_turns",
            )
        ]

    def __str__(self) -> str:
        return f"{self.kind} of {self.table_name}"

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    @property
    def duration(self) -> timedelta | None:
        return (self.finished_at or timezone.now()) - self.started_at if self.started_at else None


class LogLine(models.Model):
    job = models.ForeignKey(Job, models.CASCADE, related_name="lines")
    time = models.DateTimeField(default=timezone.now)
    text = models.TextField()

    def __str__(self) -> str:
        return self.text


class Split(models.Model):
    """A job's work, cut into partitions. A job that plans again replaces it."""

    job = models.OneToOneField(Job, models.CASCADE, related_name="split")
    plan = models.JSONField(null=True)  # what all the partitions need, such as the version that they read
    # Where the partitions write.
    table_id = models.UUIDField(null=True)
    branch = models.TextField(null=True)
    is_filtered = models.BooleanField()  # if true, the partitions' sizes count rows that the requester may not see
    # While it is open, no commit can refer to the partitions' files. Whoever closes it takes them over.
    is_open = models.BooleanField(default=True, db_index=True)
    sent_at = models.DateTimeField(null=True)  # null once a worker has answered the call for help

    def __str__(self) -> str:
        return f"split of job {self.job_id}"


class Partition(models.Model):
    """The part of a job that covers some fragments. It writes files and never commits, so it is safe to do again."""

    split = models.ForeignKey(Split, models.CASCADE, related_name="partitions")
    number = models.PositiveIntegerField()
    rows = models.BigIntegerField()
    input = models.JSONField(null=True)

    state = models.CharField(max_length=20, choices=State, default=State.QUEUED, db_index=True)
    attempt = models.PositiveIntegerField(default=0)  # a fencing token, like ``Job.attempt``
    crashes = models.PositiveIntegerField(default=0)
    worker = models.CharField(max_length=300, null=True)
    started_at = models.DateTimeField(null=True)
    # Set only while another worker runs the partition. In the job's own process, the job's heartbeat covers it.
    heartbeat_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    fraction = models.FloatField(default=0)
    output = models.JSONField(null=True)
    error = models.TextField(null=True)
    error_kind = models.CharField(max_length=50, null=True)

    class Meta:
        db_table = "jobs_share"

    def __str__(self) -> str:
        return f"partition {self.number}"

    @property
    def duration(self) -> timedelta | None:
        return (self.finished_at or timezone.now()) - self.started_at if self.started_at else None


class Rule(Order):
    """What schedules and triggers have in common: a job that is queued again and again."""

    name = models.CharField(max_length=150, unique=True)
    enabled = models.BooleanField(default=True)
    last_fired_at = models.DateTimeField(null=True)
    last_job_id = models.UUIDField(null=True)
    last_error = models.TextField(null=True)  # why the last firing queued no job

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name


class Schedule(Rule):
    cron = models.CharField(max_length=200)
    time_zone = models.CharField(max_length=100, default="UTC")
    next_run_at = models.DateTimeField(null=True, db_index=True)


class Trigger(Rule):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    # The secret is derived from this and the server's key, so a copy of the database does not reveal it.
    salt = models.UUIDField(default=uuid.uuid4)


class IdempotencyRecord(models.Model):
    """A delivery to a trigger, kept so that the same ``webhook-id`` gives the same job."""

    trigger = models.ForeignKey(Trigger, models.CASCADE, related_name="idempotency_records")
    digest = models.CharField(max_length=64)
    job = models.ForeignKey(Job, models.CASCADE, related_name="+")

    class Meta:
        db_table = "jobs_receipt"
        constraints = [models.UniqueConstraint(fields=["trigger", "digest"], name="one_job_for_each_delivery")]

    def __str__(self) -> str:
        return self.digest


class Event(models.TextChoices):
    JOB_FINISHED = "job.finished"
    JOB_FAILED = "job.failed"
    TABLE_COMMITTED = "table.committed"
    TAG_MOVED = "tag.moved"


class Webhook(Owned):
    name = models.CharField(max_length=150, unique=True)
    url = models.TextField()
    events = models.JSONField()
    tables = models.JSONField()  # patterns, as in a policy
    enabled = models.BooleanField(default=True)
    salt = models.UUIDField(default=uuid.uuid4)  # the secret is derived from this, as with ``Trigger.salt``

    def __str__(self) -> str:
        return self.name


class PendingEvent(models.Model):
    """An event whose change is under way, or was interrupted. Only the table can tell whether it has happened."""

    table_id = models.UUIDField(db_index=True)
    version_before = models.BigIntegerField()
    event = models.CharField(max_length=50)
    data = models.JSONField()

    def __str__(self) -> str:
        return f"{self.event} of {self.table_id}"


class Delivery(models.Model):
    """One event for one webhook: the outbox while it is pending, and the log afterwards."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    number = models.BigAutoField(primary_key=True)
    id = models.UUIDField(unique=True, default=uuid.uuid4)
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries")
    event = models.CharField(max_length=50)
    payload = models.JSONField()
    state = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    next_attempt_at = models.DateTimeField(null=True, default=timezone.now, db_index=True)
    attempts = models.JSONField(default=list)  # the time, HTTP status and error of each attempt

    def __str__(self) -> str:
        return f"{self.event} to {self.webhook_id}"
