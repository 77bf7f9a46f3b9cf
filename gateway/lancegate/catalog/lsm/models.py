from django.db import models

from lancegate.catalog.models import Table


class WatchedTable(models.Model):
    """A table that has had a write spec. The spec itself, and every fresh row, is in the table's own storage."""

    table = models.OneToOneField(Table, models.CASCADE, primary_key=True, related_name="+")
    # Lance stores its defaults together with the writer settings that were asked for. These were asked for.
    writer_settings = models.JSONField(null=True)
    # For each shard, the generation and log position that the base table was seen to hold, in which folder and when.
    collectable = models.JSONField(default=dict)
    collectable_folder = models.TextField(default="")
    collectable_since = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return str(self.table_id)
