import functools
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from django.conf import settings
from django.db import models

from lancegate.core.names import DEFAULT_NAMESPACE, NamespaceRef, TableRef
from lancegate.records.catalog.addresses import S3, store_name
from lancegate.records.catalog.options import SECRET_KEYS, Options
from lancegate.records.catalog.secrets import seal, unseal


@functools.lru_cache(1024)
def _from_home(home: Path, path: str) -> str:
    """Join a path to the home. It is cached, since every request needs it several times and pathlib is slow."""
    return str(home / path)


class Catalog(models.Model):
    """A root that holds tables. To LanceDB clients it is a database."""

    class Impl(models.TextChoices):
        DIR = "dir"
        POLARIS = "polaris"

    name = models.CharField(max_length=200, unique=True)
    impl = models.CharField(max_length=20, choices=Impl, default=Impl.DIR)
    # Relative to the home when inside it, so that the home can be moved.
    stored_root = models.TextField()
    # Settings for its store and Polaris, keyed as in ``options.OPTIONS``. The secret ones are in ``sealed_secrets``.
    options = models.JSONField(default=dict)
    sealed_secrets = models.TextField(default="")
    default_namespace = models.CharField(max_length=200, default=DEFAULT_NAMESPACE)
    external_bases = models.JSONField(default=list)
    read_only = models.BooleanField(default=False)
    stable_row_ids = models.BooleanField(default=False)
    # Dropped namespaces that LanceDB's own manifest still lists, and that discovery must not bring back.
    dropped_namespaces = models.JSONField(default=list)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    @property
    def root(self) -> str:
        return self.stored_root if self.is_on_s3 else _from_home(settings.HOME, self.stored_root)

    @property
    def is_on_s3(self) -> bool:
        return self.stored_root.startswith(S3)

    @property
    def store(self) -> str:
        """Equal for catalogs that are plainly on one store, and empty for those on the server's disk."""
        return store_name(self.options.get("s3.endpoint")) if self.is_on_s3 else ""

    @property
    def is_polaris(self) -> bool:
        return self.impl == self.Impl.POLARIS

    @property
    def default_place(self) -> NamespaceRef:
        """The namespace for tables whose name gives none."""
        return NamespaceRef(self.name, (self.default_namespace,))

    @property
    def secrets(self) -> Mapping[str, str]:
        return unseal(self.sealed_secrets)

    def set_options(self, options: Options) -> None:
        self.options = {key: value for key, value in options.items() if key not in SECRET_KEYS}
        self.sealed_secrets = seal({key: value for key, value in options.items() if key in SECRET_KEYS})


class Namespace(models.Model):
    catalog = models.ForeignKey(Catalog, models.CASCADE, related_name="namespaces")
    full_name = models.TextField(unique=True)
    parent_name = models.TextField(db_index=True)
    properties = models.JSONField(default=dict)
    # A namespace that was only discovered on disk is removed with its last table.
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
        # The name and the location are reserved for a client that will write the table itself.
        DECLARED = "declared"
        # In the trash, with no name. Its ``DroppedTable`` tells the rest.
        DROPPED = "dropped"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    catalog = models.ForeignKey(Catalog, models.CASCADE, related_name="tables")
    full_name = models.TextField(null=True, unique=True)
    namespace_name = models.TextField()
    path = models.TextField()  # from the catalog's root, or absolute if it was registered from elsewhere
    state = models.CharField(max_length=20, choices=State, default=State.PRESENT)
    # The [old, new] column renames that its ``ColumnHistory`` starts from. Nothing is added to this list.
    renamed_columns = models.JSONField(default=list)
    properties = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)
    lost_at = models.DateTimeField(null=True)  # when its files vanished. A missing table without it is being made
    is_written_here = models.BooleanField(default=False)  # this server has changed its rows or columns
    # [URI, version] for each table or branch whose files its manifests refer to. Null until they have been read.
    # Unlike a ``Clone``, this is only the table's own claim, and grants nothing.
    reads_from = models.JSONField(null=True)
    erased_at = models.DateTimeField(null=True)  # whatever was cached of the table before this time is invalid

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
        return self.path if self.path.startswith(S3) else os.path.join(self.catalog.root, self.path)


class Clone(models.Model):
    """A shallow clone reads the files of one version of its source, and of whatever that was cloned from."""

    table = models.ForeignKey(Table, models.CASCADE, related_name="sources")
    source = models.ForeignKey(Table, models.CASCADE, related_name="clones")
    branch = models.TextField(null=True)
    version = models.BigIntegerField(null=True)  # unknown for a clone that was made elsewhere

    def __str__(self) -> str:
        return f"{self.table} from {self.source}"


class DroppedTable(models.Model):
    """A table in the trash. Each stage is saved before its work begins, so that a crash leaves work to finish."""

    class Stage(models.TextChoices):
        ARRIVING = "arriving"  # some files may still be at ``origin``
        KEPT = "kept"
        RETURNING = "returning"  # to the table's ``path``, under the name ``returning_as``
        PURGING = "purging"

    table = models.OneToOneField(Table, models.CASCADE, primary_key=True, related_name="dropped")
    name = models.JSONField()  # the parts of its name, without the catalog
    origin = models.TextField()  # the ``path`` that it had
    needs_origin = models.BooleanField()  # branches and shallow clones refer to its files by their full path
    # For a cascading drop: the depth of the dropped namespace, and the properties of each namespace above the table.
    cascade_depth = models.PositiveSmallIntegerField(null=True)
    namespace_properties = models.JSONField(default=list)
    stage = models.CharField(max_length=20, choices=Stage, default=Stage.ARRIVING)
    returning_as = models.JSONField(null=True)
    size = models.BigIntegerField(null=True)
    dropped_by = models.CharField(max_length=150)
    dropped_at = models.DateTimeField()  # the same for every table of one cascading drop
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return str(self.ref)

    @property
    def ref(self) -> TableRef:
        return TableRef(self.table.catalog.name, tuple(self.name[:-1]), self.name[-1])

    @property
    def dropped_with(self) -> NamespaceRef | None:
        depth = self.cascade_depth
        return None if depth is None else NamespaceRef(self.table.catalog.name, tuple(self.name[:depth]))


class Commit(models.Model):
    """The author of a commit that Lance cannot give properties to, such as a change of schema."""

    table = models.ForeignKey(Table, models.CASCADE, related_name="+")
    transaction = models.CharField(max_length=64)  # the transaction's id, which unlike a version number is never reused
    author = models.CharField(max_length=150)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table", "transaction"], name="one_author_for_each_commit")]

    def __str__(self) -> str:
        return self.transaction


class Upload(models.Model):
    """A multipart write. Its parts wait on a shelf of ``door.transfers.staging``."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    table = models.ForeignKey(Table, models.CASCADE, related_name="+")
    branch = models.TextField(null=True)
    user = models.CharField(max_length=150)
    parts = models.JSONField(default=list)  # their ids, in order of first arrival
    overwrites = models.BooleanField(default=False)
    version = models.BigIntegerField(null=True)  # set once it is committed
    touched_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return str(self.id)


class IdempotencyRecord(models.Model):
    """The reply to a write, kept for a client that did not get it and sends the request again."""

    digest = models.CharField(max_length=64, primary_key=True)
    reply = models.JSONField(null=True)
    quotes = models.TextField(default="")  # the ids of the tables whose values the reply may hold
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    # For recovery while there is no reply: where the write's commit would be, and what it was found to have written.
    table_id = models.UUIDField(null=True)
    branch = models.TextField(null=True)
    version_before = models.BigIntegerField(null=True, db_index=True)
    written = models.JSONField(null=True)

    class Meta:
        db_table = "catalog_receipt"

    def __str__(self) -> str:
        return self.digest
