from django.db import models

from lancegate.records.catalog.models import Table


class WatchedTable(models.Model):
    """A table that has had a write spec. The spec itself, and every fresh row, is in the table's own storage."""

    table = models.OneToOneField(Table, models.CASCADE, primary_key=True, related_name="+")
    # Only the writer settings that were asked for. Lance stores them mixed with its own defaults.
    writer_settings = models.JSONField(null=True)
    # For each shard, the generation and log position that the base table was seen to hold, in which folder and when.
    collectable = models.JSONField(default=dict)
    collectable_folder = models.TextField(default="")
    collectable_since = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return str(self.table_id)


class WriterAddress(models.Model):
    """Where a machine's writer process last listened. Its ``Presence`` row tells whether it still does."""

    machine = models.CharField(max_length=255, primary_key=True)
    url = models.TextField()
    is_loopback = models.BooleanField()
    started_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.url
