import uuid

from django.db import models

from lancegate.records.catalog.models import Catalog
from lancegate.records.jobs.models import Owned


class View(Owned):
    """A saved query. A materialized one has the id of the table that holds its rows, and goes by that table's name."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    query = models.TextField()  # as it was written
    place = models.TextField()  # the namespace in which its short names were looked up
    columns = models.JSONField()  # the names of its outputs
    models_used = models.JSONField(default=list)

    # Only for a plain view.
    catalog = models.ForeignKey(Catalog, models.CASCADE, null=True, related_name="views")
    name = models.TextField(null=True)  # the dotted name, without the catalog
    comments = models.JSONField(default=dict)  # by column. The view's own is under "".
    dropped_at = models.DateTimeField(null=True)

    # Only for a materialized view. Changes to these do not invalidate cached rows, so read them from the database.
    auto_refresh = models.BooleanField(default=True)
    interval_seconds = models.FloatField(null=True)
    # Its table's version, as long as only this server has changed the table.
    version = models.BigIntegerField(null=True)
    reflects = models.JSONField(null=True)  # the version of each source that its rows were made from
    refreshed_at = models.DateTimeField(null=True)
    tried_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)  # consecutive failed refreshes
    error = models.TextField(default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["catalog", "name"], condition=models.Q(dropped_at=None), name="one_view_for_each_name"
            )
        ]

    def __str__(self) -> str:
        return self.name or str(self.id)

    @property
    def is_materialized(self) -> bool:
        return self.name is None


class Source(models.Model):
    """A table or a view that a view reads. It is held by id, so it follows renames, and never passes to a namesake."""

    view = models.ForeignKey(View, models.CASCADE, related_name="sources")
    source_id = models.UUIDField(db_index=True)
    written = models.TextField()  # the full name that the query meant
    # [start, end, alias] for each mention in the query. After a rename, ``alias`` is appended to the new name or, if it
    # is null, the name is written as a string literal.
    mentions = models.JSONField(default=list)
    columns = models.JSONField(default=list)  # [name in the query, current name] for each column that is used
    is_searched = models.BooleanField(default=False)  # a search names columns in text, which cannot follow a rename

    def __str__(self) -> str:
        return self.written
