import uuid
from datetime import timedelta

from django.db import models
from django.utils import timezone

from lancegate.records.catalog.models import Table
from lancegate.records.jobs.models import Owned

ABSENT_AFTER = timedelta(seconds=10)


class Edge(models.TextChoices):
    EARLIEST = "earliest"
    LATEST = "latest"


class Mode(models.TextChoices):
    INSERT = "insert"
    UPSERT = "upsert"  # a record replaces the row that has the same primary key


class Sink(Owned):
    """A Kafka sink. Its tables are held by id, and their names are kept only to report which one was dropped."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=150, unique=True)
    brokers = models.JSONField(default=list)
    topic = models.CharField(max_length=249)
    client = models.JSONField(default=dict)  # librdkafka's settings, with each secret encrypted
    table_id = models.UUIDField()
    table_name = models.TextField()
    dead_letter_table_id = models.UUIDField()
    dead_letter_table_name = models.TextField()
    start_from = models.CharField(max_length=10, choices=Edge, default=Edge.EARLIEST)
    mode = models.CharField(max_length=10, choices=Mode, default=Mode.INSERT)
    commit_rows = models.PositiveIntegerField(default=10_000)
    commit_seconds = models.FloatField(default=10)
    ignore_unknown_fields = models.BooleanField(default=False)
    skip_tombstones = models.BooleanField(default=False)
    skip_lost_offsets = models.BooleanField(default=False)
    enabled = models.BooleanField(default=True)
    revision = models.UUIDField(default=uuid.uuid4)  # changing it restarts the sink's runner

    # What its runner last reported.
    seen_at = models.DateTimeField(null=True)
    end_offsets = models.JSONField(default=dict)
    error = models.TextField(default="")
    error_since = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        has_runner = self.seen_at is not None and timezone.now() - self.seen_at < ABSENT_AFTER
        if not self.enabled:
            return "stopping" if has_runner else "stopped"
        return "failing" if self.error else "running" if has_runner else "starting"


class CommittedOffsets(models.Model):
    """A copy of the offsets in a sink's last commit to a table. The table is authoritative; this outlives a vacuum."""

    sink = models.ForeignKey(Sink, models.CASCADE, related_name="committed_offsets")
    table = models.ForeignKey(Table, models.CASCADE, related_name="+")
    sequence = models.BigIntegerField(default=0)  # rises with each new note
    note = models.JSONField(default=dict)
    committed_at = models.DateTimeField(null=True)
    version = models.BigIntegerField()  # no version up to this one holds a later note
    pending = models.JSONField(null=True)  # the note and the data files of a commit that may have happened

    class Meta:
        db_table = "sinks_bookmark"
        constraints = [models.UniqueConstraint(fields=["sink", "table"], name="one_bookmark_for_each_sink_and_table")]

    def __str__(self) -> str:
        return f"{self.sink_id} in {self.table_id}"
