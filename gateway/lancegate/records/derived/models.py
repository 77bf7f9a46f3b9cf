from django.db import models

from lancegate.records.catalog.models import Table


class Model(models.Model):
    """An embedding or reranking model."""

    name = models.CharField(max_length=150, unique=True)
    spec = models.JSONField()  # the fields of ``core.model_specs.Spec``, except the name and the API key
    secrets = models.TextField(default="")
    # An endpoint reports no revision. Its vector for one fixed sentence serves as one, and is checked periodically.
    probe = models.JSONField(null=True)
    probed_at = models.DateTimeField(auto_now_add=True)
    has_changed = models.BooleanField(default=False)
    created_by = models.CharField(max_length=150)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


class ModelUse(models.Model):
    """A table that has had a column of this model. Its schema says whether it still has."""

    model_name = models.TextField()
    table = models.ForeignKey(Table, models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["model_name", "table"], name="one_use_of_a_model")]

    def __str__(self) -> str:
        return f"{self.model_name} in {self.table_id}"


class ComputedValue(models.Model):
    """A keyed digest of an expression, one row's inputs and the value that the server computed from them.

    It holds wherever that row is moved or copied, so that a costly value is checked without computing it again.
    """

    digest = models.BigIntegerField(primary_key=True)

    def __str__(self) -> str:
        return str(self.digest)


class FailedValue(models.Model):
    """As ``ComputedValue``, for a row whose value could not be computed. The reason may quote its inputs."""

    table = models.ForeignKey(Table, models.CASCADE, related_name="+")
    digest = models.BigIntegerField()
    reason = models.TextField()
    job_id = models.UUIDField(null=True)
    failed_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table", "digest"], name="one_failure_of_a_value")]

    def __str__(self) -> str:
        return str(self.digest)


class FragmentStates(models.Model):
    """How fresh one computed column is in each row of one fragment. It is only a cache."""

    table = models.ForeignKey(Table, models.CASCADE, related_name="+")
    # A digest of the expression and of the files that hold the column and its inputs.
    mark = models.CharField(max_length=64)
    states = models.BinaryField()  # a byte for each row, compressed
    saved_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table", "mark"], name="one_set_of_states")]

    def __str__(self) -> str:
        return self.mark
