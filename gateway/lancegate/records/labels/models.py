"""Writers keep these rows unique under a lock, as a column's name can be too long for an index of PostgreSQL's."""

from django.db import models


class ColumnTag(models.Model):
    table_id = models.UUIDField(db_index=True)
    column = models.TextField()
    tag = models.CharField(max_length=200)

    def __str__(self) -> str:
        return f"{self.column}: {self.tag}"


class ColumnOrigin(models.Model):
    """Records that the server put values from one column into another, in any table. It outlives the source."""

    table_id = models.UUIDField(db_index=True)
    column = models.TextField()
    source_id = models.UUIDField(db_index=True)
    source_name = models.TextField()  # for when the source has been dropped
    source_column = models.TextField()
    aliases = models.JSONField()  # each name by which a mask covered the source's column when it was read
    masked_as = models.CharField(max_length=10, blank=True)  # the mask that the values were read through, if any
    is_copy = models.BooleanField(default=True)  # the values came as they were, and not through an expression
    inherits_masks = models.BooleanField(default=True)

    def __str__(self) -> str:
        return f"{self.column} from {self.source_name}.{self.source_column}"
