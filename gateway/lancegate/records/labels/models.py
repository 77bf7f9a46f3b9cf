from django.db import models


class ColumnTag(models.Model):
    table_id = models.UUIDField()
    column = models.TextField()
    tag = models.CharField(max_length=200)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table_id", "column", "tag"], name="one_of_each_column_tag")]

    def __str__(self) -> str:
        return f"{self.column}: {self.tag}"


class ColumnOrigin(models.Model):
    """The server has put values from one column into another, of any table. It outlives the source."""

    table_id = models.UUIDField()
    column = models.TextField()
    source_id = models.UUIDField(db_index=True)
    source_name = models.TextField()  # for when the source has been dropped
    source_column = models.TextField()
    aliases = models.JSONField()  # each name by which a mask covered the source's column when it was read
    masked_as = models.CharField(max_length=10, blank=True)  # the mask that the values were read through, if any
    is_copy = models.BooleanField(default=True)  # the values came as they were, and not through an expression
    inherits_masks = models.BooleanField(default=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["table_id", "column", "source_id", "source_column"], name="one_origin_of_each_column"
            )
        ]

    def __str__(self) -> str:
        return f"{self.column} from {self.source_name}.{self.source_column}"
