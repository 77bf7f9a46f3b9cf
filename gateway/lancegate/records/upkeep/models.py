from django.db import models

from lancegate.records.catalog.models import Catalog, Table


class Health(models.Model):
    """The findings of the last look at a table's main branch. It is only a cache."""

    table = models.OneToOneField(Table, models.CASCADE, primary_key=True, related_name="+")
    mark = models.TextField()  # a fingerprint of the table's files, which changes with each commit
    version = models.BigIntegerField(null=True)
    findings = models.JSONField(null=True)  # messages by kind; null if there are none, so that a query can skip the row
    repeats = models.JSONField(null=True)  # the last count of repeated primary keys, which is costly
    measured_at = models.DateTimeField()
    rests_until = models.DateTimeField()  # a table that is costly to measure is measured less often
    expires_at = models.DateTimeField()  # versions age even when nothing changes

    def __str__(self) -> str:
        return f"health of {self.table_id}"


class Autopilot(models.Model):
    """The upkeep policy of one table, or of those tables of one catalog that have none."""

    table = models.OneToOneField(Table, models.CASCADE, null=True, related_name="+")
    catalog = models.OneToOneField(Catalog, models.CASCADE, null=True, related_name="+")
    enabled = models.BooleanField(default=False)
    settings = models.JSONField(default=dict)
    changed_by = models.CharField(max_length=150)
    changed_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return f"autopilot of {self.table or self.catalog}"


class Lease(models.Model):
    """A version that a data loader still reads. It lapses unless the loader renews it."""

    table = models.ForeignKey(Table, models.CASCADE, related_name="+")
    user = models.CharField(max_length=200)
    name = models.UUIDField()
    branch = models.CharField(max_length=200, blank=True)
    version = models.BigIntegerField()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table", "user", "name"], name="one_lease_of_each_name")]

    def __str__(self) -> str:
        return f"lease on version {self.version} of {self.table_id}"
