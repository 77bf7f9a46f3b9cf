import uuid

from django.conf import settings
from django.db import models

from lancegate.core.names import NamespaceRef, TableRef


class Catalog(models.Model):
    """A root that holds tables. To LanceDB clients it is a database."""

    class Impl(models.TextChoices):
        DIR = "dir"

    name = models.CharField(max_length=200, unique=True)
    impl = models.CharField(max_length=20, choices=Impl, default=Impl.DIR)
    # Relative to the home when inside it, so that the home can be moved.
    stored_root = models.TextField()
    external_bases = models.JSONField(default=list)
    read_only = models.BooleanField(default=False)
    stable_row_ids = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    @property
    def root(self) -> str:
        return str(settings.HOME / self.stored_root)


class Namespace(models.Model):
    catalog = models.ForeignKey(Catalog, models.CASCADE, related_name="namespaces")
    full_name = models.TextField(unique=True)
    parent_name = models.TextField(db_index=True)
    properties = models.JSONField(default=dict)
    # One that was only found on disk goes when its last table does.
    discovered = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.full_name

    @property
    def ref(self) -> NamespaceRef:
        return NamespaceRef.parse(self.full_name)


class Table(models.Model):
    """One location and its one name."""

    class State(models.TextChoices):
        PRESENT = "present"
        # The row stays when the files vanish: if a disk comes back, a renamed table must not return under the
        # name of its folder, where other policies apply.
        MISSING = "missing"
        # The name is free again, and discovery leaves the location alone.
        RELEASED = "released"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    catalog = models.ForeignKey(Catalog, models.CASCADE, related_name="tables")
    full_name = models.TextField(null=True, unique=True)
    namespace_name = models.TextField()
    path = models.TextField()  # from the catalog's root
    state = models.CharField(max_length=20, choices=State, default=State.PRESENT)
    # [old, new] for each column that was renamed here, so that a mask on either name covers both.
    renamed_columns = models.JSONField(default=list)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["catalog", "path"], name="one_name_for_each_location")]
        indexes = [models.Index(fields=["namespace_name", "full_name"])]

    def __str__(self) -> str:
        return self.full_name or self.path

    @property
    def ref(self) -> TableRef:
        return TableRef.parse(str(self))

    @property
    def uri(self) -> str:
        return f"{self.catalog.root}/{self.path}"
