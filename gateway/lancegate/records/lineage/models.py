from django.db import models


class ColumnHistory(models.Model):
    """The ``Lineage`` of a table's main branch, up to the last version at which its fields were seen to change."""

    table_id = models.UUIDField(primary_key=True)
    revision = models.UUIDField()
    version = models.BigIntegerField()
    schema = models.BinaryField()
    lineage = models.JSONField()
    has_doubts = models.BooleanField()

    def __str__(self) -> str:
        return f"columns of {self.table_id}"


class DetachedTable(models.Model):
    """A table of a detached catalog. It gets its id and its name back when the same root is attached again."""

    table_id = models.UUIDField(primary_key=True)
    root = models.TextField(db_index=True)
    path = models.TextField()  # empty for a table in the trash, which has a record of its own there
    name = models.JSONField(null=True)  # the parts of its name, without the catalog; null if it was deregistered
    default_namespace = models.TextField()
    renamed_columns = models.JSONField()

    def __str__(self) -> str:
        return self.path


class FormerName(models.Model):
    """The name that a table had when it was deregistered, here or in Polaris. Its rules follow it to its next one."""

    table_id = models.UUIDField(primary_key=True)
    name = models.JSONField()  # the parts of its name, without the catalog

    def __str__(self) -> str:
        return str(self.name)


class DeadLetterSource(models.Model):
    """Records that a table holds raw Kafka records that were meant for another table. It outlives their sink."""

    table_id = models.UUIDField(db_index=True)
    source_id = models.UUIDField()
    source_name = models.TextField()  # for when the source has been dropped

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table_id", "source_id"], name="one_link_for_each_source")]

    def __str__(self) -> str:
        return f"{self.table_id} for {self.source_name}"


class Origin(models.Model):
    """Records that a table got rows from another. It outlives both, so that copies of copies are still found."""

    class Kind(models.TextChoices):
        CLONE = "clone"  # a deep clone
        QUERY = "query"

    table_id = models.UUIDField(db_index=True)
    source_id = models.UUIDField(db_index=True)
    kind = models.CharField(max_length=20, choices=Kind)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table_id", "source_id", "kind"], name="one_origin_of_a_kind")]

    def __str__(self) -> str:
        return f"{self.table_id} from {self.source_id}"
