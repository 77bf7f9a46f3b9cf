from django.db import models
from django.utils import timezone

# Reads are most of the log. Indexing them would slow every read, and a search finds them quickly without an index.
NOT_A_READ = ~models.Q(action="data:SelectTable")


class Outcome(models.TextChoices):
    ALLOWED = "allowed"
    DENIED = "denied"


class Result(models.TextChoices):
    """What came of an allowed action. There is none while it runs, nor if its process died first."""

    SERVED = "served"
    NOT_FOUND = "not_found"
    DONE = "done"
    FAILED = "failed"


class AuditEvent(models.Model):
    """Names are kept as text, so that a record outlives the user and the table that it speaks of."""

    time = models.DateTimeField(default=timezone.now, db_index=True)
    user = models.CharField(max_length=150, blank=True)
    viewed_by = models.CharField(max_length=150, blank=True)
    action = models.CharField(max_length=50)
    outcome = models.CharField(max_length=10, choices=Outcome)
    table = models.TextField(blank=True)
    table_id = models.UUIDField(null=True)
    version = models.BigIntegerField(null=True)
    branch = models.TextField(blank=True)
    way_in = models.CharField(max_length=20)
    address = models.CharField(max_length=64, blank=True)
    detail = models.TextField(blank=True)
    count = models.BigIntegerField(default=1)
    result = models.CharField(max_length=10, choices=Result, null=True)
    key = models.UUIDField(null=True)  # the id of the API key
    rows = models.BigIntegerField(null=True)  # how many rows a write inserted, updated or deleted
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)
    # These are set only for a blob.
    column = models.TextField(null=True)
    key_column = models.TextField(null=True)
    key_value = models.TextField(null=True)
    salt = models.BinaryField(null=True)  # see ``digests``
    amends = models.BigIntegerField(null=True)  # the id of a record that was sealed before all of it was known

    class Meta:
        indexes = [
            models.Index(fields=["user", "id"]),
            models.Index(fields=["table", "id"]),
            models.Index(fields=["table_id", "table"], name="audit_names_of_tables"),
            models.Index(fields=["time"], condition=models.Q(outcome="denied"), name="audit_denials"),
            models.Index(fields=["id"], condition=models.Q(outcome="denied"), name="audit_denials_in_order"),
            models.Index(fields=["action", "id"], condition=NOT_A_READ, name="audit_actions"),
        ]

    def __str__(self) -> str:
        return f"{self.user} {self.action} {self.table}: {self.outcome}"


class Frontier(models.Model):
    """The one row that says how far the log is closed: no record up to ``last_id`` changes, and no later one is older
    than ``until``. Sealing follows it."""

    last_id = models.BigIntegerField(default=0)
    until = models.DateTimeField(null=True)
    expired_until = models.DateTimeField(null=True)  # retention has removed what is older

    def __str__(self) -> str:
        return f"up to record {self.last_id}"


class Seal(models.Model):
    """A link of the chain. It covers the records after the last seal's, up to ``last_id``."""

    number = models.BigIntegerField(primary_key=True)  # from 1
    last_id = models.BigIntegerField()
    records = models.BigIntegerField()  # in this seal and all before it
    newest = models.BigIntegerField(db_index=True)  # the latest time among its records, in microseconds
    entries = models.BinaryField(null=True)  # each record's id, time and digest. Null once all have expired
    entries_hash = models.CharField(max_length=64)
    hash = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"seal {self.number}"


class Forwarding(models.Model):
    """How far the log has been sent to one place."""

    destination = models.CharField(max_length=64, primary_key=True)  # a digest, since a URL may hold a token
    seal = models.BigIntegerField(default=0)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"up to seal {self.seal}"


class Traffic(models.Model):
    """The bytes of blobs that were served in one hour."""

    hour = models.DateTimeField(unique=True)
    size = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"{self.size} bytes from {self.hour}"


class RouteTiming(models.Model):
    """Totals for the requests with one route, one status and one latency bucket of ``usage.BUCKETS``."""

    route = models.CharField(max_length=200)
    status = models.PositiveSmallIntegerField()
    bucket = models.PositiveSmallIntegerField()
    requests = models.BigIntegerField()
    seconds = models.FloatField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["route", "status", "bucket"], name="one_row_for_each_bucket")]

    def __str__(self) -> str:
        return f"{self.route} {self.status}"


class Usage(models.Model):
    """One user's requests in one hour."""

    hour = models.DateTimeField()
    user = models.CharField(max_length=150)
    requests = models.BigIntegerField()
    seconds = models.FloatField()
    size = models.BigIntegerField()  # the bytes of the replies
    refused = models.BigIntegerField()  # the requests that got a 429

    class Meta:
        constraints = [models.UniqueConstraint(fields=["hour", "user"], name="one_row_for_each_user_and_hour")]

    def __str__(self) -> str:
        return f"{self.user} from {self.hour}"
