import uuid

from django.conf import settings
from django.db import models

from lancegate.records.catalog.models import Catalog


class Upload(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    key_id = models.UUIDField(null=True)  # the scoped key that began it, which sees no other upload
    # The catalog whose store holds the files.
    catalog = models.ForeignKey(Catalog, models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField()
    # Running totals for its files, so that adding one need not count the others.
    size = models.BigIntegerField(default=0)
    file_count = models.IntegerField(default=0)

    def __str__(self) -> str:
        return str(self.id)


class UploadedFile(models.Model):
    upload = models.ForeignKey(Upload, models.CASCADE, related_name="files")
    name = models.CharField(max_length=500)  # chosen by the user, so never used in a path
    stored_as = models.UUIDField()
    size = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["upload", "name"], name="one_file_of_a_name")]

    def __str__(self) -> str:
        return self.name
