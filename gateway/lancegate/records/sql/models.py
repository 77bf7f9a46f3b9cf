from django.conf import settings
from django.db import models


class Staging(models.Model):
    """A session whose writes go to a branch. It never expires, as its next write would then land on main."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    session = models.CharField(max_length=200)
    branch = models.CharField(max_length=200)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "session"], name="one_branch_for_each_session")]

    def __str__(self) -> str:
        return self.branch

    @classmethod
    def branch_of(cls, user: str, session: str) -> str | None:
        return cls.objects.filter(user__name=user, session=session).values_list("branch", flat=True).first()


class Place(models.Model):
    """A session's USE: the namespace in which its short names are looked up."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    session = models.CharField(max_length=200)
    namespace = models.TextField()
    instead_of = models.TextField()  # the namespace that the session's requests gave, which USE overrides

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "session"], name="one_place_for_each_session")]

    def __str__(self) -> str:
        return self.namespace


class Cancellation(models.Model):
    """A request to stop a query, which another process or machine may be running."""

    user = models.CharField(max_length=200)
    query_id = models.CharField(max_length=200, db_index=True)
    time = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.query_id


class Retriever(models.Model):
    """A saved SELECT. It grants nothing: it runs with the rights of whoever calls it."""

    class Kind(models.TextChoices):
        VECTOR = "vector"
        TEXT = "text"
        HYBRID = "hybrid"

    name = models.CharField(max_length=200, unique=True)
    kind = models.CharField(max_length=20, choices=Kind)
    catalog = models.CharField(max_length=200)
    description = models.TextField(blank=True)
    sql = models.TextField()
    parameters = models.JSONField(default=list)
    tables = models.JSONField(default=list)  # the tables that it reads, which decide who can see it
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name
