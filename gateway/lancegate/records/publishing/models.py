import uuid

from django.db import models

from lancegate.core.checks import Checks
from lancegate.records.catalog.models import Table


class PublishRules(models.Model):
    """The checks that gate every publish of a table, and whether its main branch is protected from other changes."""

    table = models.OneToOneField(Table, models.CASCADE, primary_key=True, related_name="+")
    protected = models.BooleanField(default=False)
    filters = models.JSONField(default=list)
    unique_key = models.JSONField(default=list)
    min_rows = models.BigIntegerField(null=True)
    max_dropped_rows = models.BigIntegerField(null=True)

    def __str__(self) -> str:
        return str(self.table_id)

    @property
    def checks(self) -> Checks:
        return Checks(tuple(self.filters), tuple(self.unique_key), self.min_rows, self.max_dropped_rows)


class Publication(models.Model):
    """Records that main has a branch's changes up to some version. The commit says so too, but may be vacuumed.

    The row is written before the commit, which names its id, so that the outcome can be looked up after a crash.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    table = models.ForeignKey(Table, models.CASCADE, related_name="+")
    branch_id = models.TextField()
    branch_version = models.BigIntegerField()
    main_version_before = models.BigIntegerField()
    main_version = models.BigIntegerField(null=True)  # None until the commit is known to stand

    def __str__(self) -> str:
        return str(self.id)
