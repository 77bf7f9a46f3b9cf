from django.db import models


class Presence(models.Model):
    """The last time that a process of this role, on this machine, showed that it can work."""

    role = models.CharField(max_length=30)
    host = models.CharField(max_length=255)
    seen_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["role", "host"], name="one_presence_for_each_role_and_host")]

    def __str__(self) -> str:
        return f"{self.role} on {self.host}"
