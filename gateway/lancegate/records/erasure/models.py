import uuid

from django.db import models


class Erasure(models.Model):
    """One erasure, which outlives its job and table. A later job with the same filter resumes an unfinished one."""

    number = models.BigAutoField(primary_key=True)
    id = models.UUIDField(unique=True, default=uuid.uuid4)
    table_id = models.UUIDField(db_index=True)
    job_id = models.UUIDField()  # the latest job to work on it
    user_id = models.UUIDField(null=True)
    sealed = models.TextField()  # the filter, the erased values and the work so far. Emptied at the end
    receipt = models.JSONField(null=True)
    finished_at = models.DateTimeField(null=True, db_index=True)

    def __str__(self) -> str:
        return str(self.id)
