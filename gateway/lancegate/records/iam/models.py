import uuid
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone
from django.utils.crypto import salted_hmac

EVERYONE = "*"  # among a policy's groups: every user but the admins


class Group(models.Model):
    name = models.CharField(max_length=150, unique=True)
    limits = models.JSONField(default=dict)  # some fields of ``limits.Limits``, for each member
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


class User(AbstractBaseUser):
    # Never reused, so that what a deleted user signed or saved cannot pass to a new user of the same name.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=150, unique=True)
    is_admin = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)
    attributes = models.JSONField(default=dict)
    groups = models.ManyToManyField(Group, related_name="users")
    limits = models.JSONField(default=dict)  # some fields of ``limits.Limits``
    # For single sign-on: the issuer and subject, then when the newest token and the newest token with groups were
    # issued.
    outside_id = models.TextField(null=True, unique=True)
    claims_issued_at = models.BigIntegerField(default=0)
    groups_issued_at = models.BigIntegerField(default=0)
    session_generation = models.PositiveIntegerField(default=0)  # raising it ends every session
    created_at = models.DateTimeField(auto_now_add=True)

    objects = BaseUserManager["User"]()

    USERNAME_FIELD = "name"

    def get_session_auth_hash(self) -> str:
        digest = super().get_session_auth_hash()
        if not self.session_generation:
            return digest
        return salted_hmac("session generation", f"{digest} {self.session_generation}", algorithm="sha256").hexdigest()

    @property
    def must_sign_in_again(self) -> bool:
        """Whether the single sign-on claims are too old. The provider does not tell us when it removes someone."""
        return self.outside_id is not None and is_too_old(self.claims_issued_at)


def is_too_old(issued_at: int) -> bool:
    return timezone.now().timestamp() - issued_at > timedelta(days=settings.OIDC_RENEW_DAYS).total_seconds()


class ApiKey(models.Model):
    """An API key. Only its secret's digest is stored, and the last characters, so that its holder can recognize it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    user = models.ForeignKey(User, models.CASCADE, related_name="keys")
    label = models.CharField(max_length=150, blank=True)
    digest = models.CharField(max_length=64, unique=True)
    ending = models.CharField(max_length=4, blank=True, default="")  # empty if somebody chose the secret
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)
    scope = models.JSONField(null=True)  # ``actions`` and ``resources``. Without one it may do all that its user may

    def __str__(self) -> str:
        return f"{self.label} ({self.id.hex[:8]})" if self.label else self.id.hex[:8]

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class Policy(models.Model):
    name = models.CharField(max_length=150, unique=True)
    statements = models.JSONField()
    # When each row filter was first saved, in Unix seconds. Its names refer to the columns that had them at that time.
    filters_saved_at = models.JSONField(default=dict)
    misfits = models.JSONField(default=list)  # [resource, message] for each rule that matched nothing when last checked
    users = models.ManyToManyField(User, related_name="policies")
    groups = models.ManyToManyField(Group, related_name="policies")
    is_for_everyone = models.BooleanField(default=False)
    except_groups = models.ManyToManyField(
        Group, related_name="exempt_from"
    )  # members of these groups are exempt, however else they would hold the policy
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name

    @property
    def group_names(self) -> list[str]:
        return [EVERYONE] * self.is_for_everyone + sorted(group.name for group in self.groups.all())

    def document(self) -> dict[str, Any]:
        """The whole policy, in the form that the API accepts."""
        return {
            "name": self.name,
            "users": sorted(user.name for user in self.users.all()),
            "groups": self.group_names,
            "except_groups": sorted(group.name for group in self.except_groups.all()),
            "statements": self.statements,
        }


class PolicyRevision(models.Model):
    """One revision of a policy. It refers to the policy by name, and so outlives its deletion."""

    policy = models.CharField(max_length=150)
    number = models.PositiveIntegerField()
    time = models.DateTimeField(default=timezone.now)
    author = models.CharField(max_length=150, blank=True)
    document = models.JSONField(null=True)  # null for the policy's deletion
    filters_saved_at = models.JSONField(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["policy", "number"], name="one_revision_for_each_number")]

    def __str__(self) -> str:
        return f"revision {self.number} of {self.policy}"


class SignInAttempt(models.Model):
    """A sign-in that has failed or is still being checked."""

    account = models.CharField(max_length=150, db_index=True)
    address = models.CharField(max_length=64, db_index=True)
    time = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.account} from {self.address}"
